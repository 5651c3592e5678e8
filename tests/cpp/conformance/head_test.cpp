// head(): where hidden states come from, and all that a Reduction can ask but a draw.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/text.h"
#include "conformance/harness/head_rig.h"

namespace kvfork::testing {
namespace {

using Status = Reduced::Status;

// Of the logarithm of a sum of exponentials: a few hundred float32 roundings in one chain.
constexpr double kLogSumError = 2e-5;

// Less `origin`, which keeps it exact beside vast logits.
double log_sum_exp(const std::vector<float>& logits, std::span<const Token> tokens, double origin) {
  double peak = -std::numeric_limits<double>::infinity();
  for (const Token token : tokens) peak = std::max<double>(peak, logits[token]);
  double mass = 0;
  for (const Token token : tokens) mass += std::exp(logits[token] - peak);
  return (peak - origin) + std::log(mass);
}

void expect_reduced(const std::vector<float>& logits, const Reduction& asked, const Reduced& got) {
  ASSERT_EQ(got.status, Status::kOk);
  const std::vector<Token> all = every_token(logits.size());
  const auto best = std::ranges::max_element(logits);
  const double total = log_sum_exp(logits, all, *best);
  EXPECT_EQ(got.greedy, best - logits.begin());
  EXPECT_EQ(got.normaliser.peak, *best);
  EXPECT_NEAR(got.normaliser.log_mass, total, kLogSumError);

  std::vector<TokenLogprob> top;
  const std::span<const Token> among = asked.top_among.value_or(all);
  for (const Token token : ranked({among.begin(), among.end()}, logits)) {
    if (top.size() < asked.top) top.push_back({token, got.normaliser.logprob(logits[token])});
  }
  EXPECT_TRUE(got.top == top) << "the top " << asked.top << " of " << among.size();

  std::vector<float> chosen(asked.chosen.size());
  std::ranges::transform(asked.chosen, chosen.begin(), [&](Token token) { return logits[token]; });
  EXPECT_EQ(bits_of(got.chosen_logits), bits_of(chosen));
  if (!asked.all_logits.empty()) {
    EXPECT_EQ(bits_of(asked.all_logits), bits_of(logits));
  }

  if (!asked.mass_of.empty()) {
    const double expected = log_sum_exp(logits, asked.mass_of, *best) - total;
    EXPECT_NEAR(got.log_mass, expected, 2 * kLogSumError + 0x1p-22 * std::abs(expected));
    EXPECT_LE(got.log_mass, 0);
  }
  if (asked.rank) {
    EXPECT_EQ(ranked(all, logits).at(got.rank - 1), asked.chosen.front());
  }
  if (asked.entropy) {
    double expected = 0;
    for (const double logit : logits) {
      const double logprob = (logit - *best) - total;
      expected -= std::exp(logprob) * logprob;
    }
    EXPECT_NEAR(got.entropy, expected, 2 * kLogSumError * (1 + expected));
  }
}

Bits all_bits(const Reduced& reduced) {
  std::vector<float> numbers = reduced.chosen_logits;
  numbers.insert(numbers.end(),
                 {reduced.normaliser.peak, reduced.normaliser.log_mass, reduced.log_mass,
                  reduced.entropy, reduced.drawn.logprob, static_cast<float>(reduced.drawn.token)});
  for (const auto [token, logprob] : reduced.top) {
    numbers.insert(numbers.end(), {static_cast<float>(token), logprob});
  }
  return bits_of(numbers);
}

class Head : public TargetTest {
 protected:
  // Ascending, and never none.
  std::vector<Token> some_tokens(std::size_t vocabulary, std::size_t odds) {
    std::vector<Token> tokens = every_token(vocabulary);
    const Token last = tokens.back();
    std::erase_if(tokens, [&](Token token) { return token != last && !dice.one_in(odds); });
    return tokens;
  }

  void expect_reductions(const std::vector<float>& wanted, const std::vector<std::size_t>& tops) {
    SCOPED_TRACE(concat(wanted.size(), " tokens"));
    HeadRig rig(target(), wanted);
    const std::vector<Token> all = every_token(wanted.size());
    const std::vector<Token> few = some_tokens(wanted.size(), 40);
    const std::vector<Token> many = some_tokens(wanted.size(), 2);
    const std::vector<Token> least = {ranked(all, rig.logits()).back()};
    const std::vector<Token> repeated = {all.back(), 0, all.back()};
    std::vector<float> logits(wanted.size());
    std::vector<Reduction> asked = {
        {},
        {.chosen = repeated, .all_logits = logits, .mass_of = least, .entropy = true, .rank = true},
        {.top = 3, .top_among = few, .chosen = many, .mass_of = all, .rank = true},
        {.top = 50, .top_among = many, .mass_of = many},
        {.top = 2, .top_among = std::span<const Token>(), .mass_of = few}};
    for (const std::size_t top : tops) asked.push_back({.top = top});

    const std::vector<Reduced> got = rig.reduce(asked);
    ASSERT_EQ(got.size(), asked.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      SCOPED_TRACE(concat("row ", i));
      expect_reduced(rig.logits(), asked[i], got[i]);
    }
  }
};

TEST_P(Head, VocabulariesOfEverySize) {
  for (const std::size_t size : {1, 2, 31, 83, 256, 257, 1025, 4099}) {
    expect_reductions(dice.floats(size, 8), {1, 20, 70});
  }
}

// The ids pass 16 bits. Each row's best token is one of the last, and so is the one it may draw.
TEST_P(Head, MoreLogitsThanAreMadeAtOnce) {
  constexpr Token kTokens = 65'600;
  constexpr std::size_t kWidth = 20;
  const std::size_t count = target().is_stand_in ? 18 : target().is_card() ? 800 : 80;
  Table weights = random_table(dice, kTokens, kWidth, 0.1F);
  Table hidden(kWidth, std::vector<float>(kWidth));
  std::vector<Sampling> samplings;
  for (std::size_t i = 0; i < kWidth; ++i) {
    hidden[i][i] = weights[kTokens - 1 - i][i] = 2;
    samplings.push_back(
        {.allow = std::vector{kTokens - 30 - static_cast<Token>(i)}, .temperature = 1});
  }
  std::vector<HeadRow> rows;
  for (std::size_t row = 0; row < count; ++row) {
    const Sampling& sampling = samplings[row % kWidth];
    rows.push_back({hidden[row % kWidth].data(), {.chosen = *sampling.allow}});
    if (row % 8 == 1) rows.back().reduction = {.draw = Draw{&sampling}, .top = 1};
  }

  Rig rig(target(), kWidth);
  const Matrix& head = rig.pack({.parts = {tensor_of(weights)}});
  const std::vector<Reduced> got = rig->head(head, rows);
  for (std::size_t row = 0; row < count; ++row) {
    EXPECT_EQ(got[row].greedy, kTokens - 1 - row % kWidth);
    if (!rows[row].reduction.draw) continue;
    EXPECT_EQ(got[row].top.at(0).token, got[row].greedy);
    EXPECT_EQ(got[row].drawn.token, samplings[row % kWidth].allow->front());
  }
  expect_reduced(rig.logits(head, kTokens, hidden[(count - 2) % kWidth]), rows[count - 2].reduction,
                 got[count - 2]);
}

TEST_P(Head, ListsAsLongAsTheVocabulary) {
  expect_reductions(dice.floats(83, 8), {82, 83, 1000});
  expect_reductions(dice.floats(1100, 8), {257, 1025, 1100});
}

TEST_P(Head, TiesGoToTheLowerId) {
  std::vector<float> logits = dice.floats(2100, 3);
  for (float& logit : logits) logit = std::round(logit);
  expect_reductions(logits, {1, 33, 400});
  expect_reductions(std::vector(1100, -3.0F), {5});
  expect_reductions(std::vector(300, 0.0F), {5});
}

// The least token's probability is too small for a float, and still has a logarithm.
TEST_P(Head, LogitsFarFromZeroAndFarApart) {
  expect_reductions(dice.floats(700, 30, -3000), {9});
  expect_reductions(dice.floats(700, 30, 3000), {9});
  expect_reductions(dice.floats(700, 1e15F), {9});
}

TEST_P(Head, ALogitOutOfRangeFailsItsRowAlone) {
  using Limits = std::numeric_limits<float>;
  // The second input reaches one token alone, which is never the likeliest.
  Table weights = random_table(dice, 1300, 2);
  for (std::vector<float>& row : weights) row[1] = 0;
  weights[1111][1] = -1e10F;
  const Table hidden = {{1, Limits::quiet_NaN()},
                        {Limits::infinity(), 0},
                        {1, 1e30F},
                        {1, -1e30F},
                        {1, 1e10F},
                        {1e25F, 0}};
  const std::vector<float> sound = {1, 0};
  const Sampling sampling = {.temperature = 1, .top_k = 9, .top_p = 0.5};
  const std::vector<Token> few = {1, 1111};
  const Reduction asked = {
      .draw = Draw{.sampling = &sampling}, .top = 3, .mass_of = few, .entropy = true};

  Rig rig(target(), 2);
  const Matrix& head = rig.pack({.parts = {tensor_of(weights)}, .is_head = true});
  std::vector<HeadRow> rows;
  for (const std::vector<float>& spoilt : hidden) {
    rows.insert(rows.end(), {{spoilt.data(), asked}, {sound.data(), asked}});
  }
  const std::vector<Reduced> got = rig->head(head, rows);
  const std::vector<float> logits = rig.logits(head, weights.size(), sound);
  for (std::size_t i = 0; i < hidden.size(); ++i) {
    EXPECT_EQ(got[2 * i].status, Status::kNotFinite) << "case " << i;
    expect_reduced(logits, asked, got[2 * i + 1]);
  }
}

// Each row asks for something else.
TEST_P(Head, AStateGivesTheSameBitsCachedOrInTheBatchOrFromTheHost) {
  constexpr std::size_t kStates = 90;
  constexpr std::size_t kWidth = 45;
  constexpr std::size_t kTokens = 1100;  // Three slices, which threads share for a row alone.
  const Arithmetic arithmetic = target().formats().arithmetic;
  const Table states = random_table(dice, kStates, kWidth);
  const Table weights = random_table(dice, kTokens, kWidth);
  const std::vector<Token> all = every_token(kTokens);
  const Sampling sampling = {.repetition_penalty = 1.5F, .temperature = 1, .top_p = 0.9};
  Table logits(kStates, std::vector<float>(kTokens));

  Rig rig(target(), kWidth);
  Batch batch = rig.straight_batch(kStates, 5);
  for (std::size_t row = 0; row < kStates; ++row) {
    const auto own = std::span(all).subspan(dice.between(0, 70), dice.between(0, 9));
    Reduction asked = {
        .top = dice.between(0, 3), .chosen = own, .mass_of = own, .entropy = dice.one_in(2)};
    if (dice.one_in(3)) asked.top_among = own;
    if (dice.one_in(3)) asked.draw = {.sampling = &sampling, .output = own, .key = dice.seed()};
    const auto page = static_cast<PageId>((row + 5) / kPageTokens);
    batch.head_rows.push_back({HeadRow::Cached{page, (row + 5) % kPageTokens}, asked});
    batch.head_rows.push_back({HeadRow::InBatch{row}, asked});
    asked.all_logits = logits[row];
    batch.head_rows.push_back({states[row].data(), asked});
  }
  const Matrix& head = rig.pack({.parts = {tensor_of(weights)}});
  const Matrix& table = rig.lookup(states);
  Activations& x = rig.activations();
  const auto forward = [&] {
    rig->embed(table, nullptr, x);
    rig.finish_unchanged(x);
  };
  const std::vector<Reduced> got = rig.step(batch, forward, &head).answers;
  ASSERT_EQ(got.size(), 3 * kStates);

  for (std::size_t row = 0; row < kStates; ++row) {
    SCOPED_TRACE(concat("state ", row));
    const auto input = [&](const std::vector<float>& numbers) {
      return reference::as_input(reference::exactly(numbers), arithmetic);
    };
    reference::Estimates expected(kTokens);
    std::ranges::transform(weights, expected.begin(), [&](const std::vector<float>& token) {
      return reference::dot(input(states[row]), input(token), arithmetic);
    });
    ASSERT_TRUE(reference::matches(logits[row], expected));
    expect_reduced(logits[row], batch.head_rows[3 * row].reduction, got[3 * row]);
    EXPECT_EQ(all_bits(got[3 * row + 1]), all_bits(got[3 * row]));
    EXPECT_EQ(all_bits(got[3 * row + 2]), all_bits(got[3 * row]));
    if (row % 9 != 0) continue;
    const Reduced alone = rig->head(head, std::span(batch.head_rows).subspan(3 * row, 1)).at(0);
    EXPECT_EQ(all_bits(alone), all_bits(got[3 * row]));
  }
}

KVFORK_ON_EVERY_TARGET(Head);

}  // namespace
}  // namespace kvfork::testing
