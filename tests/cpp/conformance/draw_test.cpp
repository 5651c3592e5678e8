// head(), when it draws: penalties, bans and masks, and then temperature and the three filters.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <vector>

#include "base/arithmetic.h"
#include "base/text.h"
#include "conformance/harness/head_rig.h"
#include "sampler/keyed_random.h"

namespace kvfork::testing {
namespace {

constexpr float kBan = -std::numeric_limits<float>::infinity();

double score_of(Token token, double logit, const Draw& draw) {
  const Sampling& sampling = *draw.sampling;
  const auto times_in = [&](std::span<const Token> tokens) {
    return static_cast<double>(std::ranges::count(tokens, token));
  };
  const bool is_masked = !draw.mask.empty() && (draw.mask[token / 32] >> token % 32 & 1) == 0;
  if (is_masked || times_in(draw.banned) > 0) return kBan;
  if (sampling.allow && times_in(*sampling.allow) == 0) return kBan;
  for (const auto& [biased, bias] : sampling.logit_bias) logit += biased == token ? bias : 0;
  const double drawn = times_in(draw.output);
  if (drawn + times_in(draw.prompt) > 0) {
    logit = logit < 0 ? logit * sampling.repetition_penalty : logit / sampling.repetition_penalty;
  }
  return logit - drawn * sampling.frequency_penalty - (drawn > 0 ? sampling.presence_penalty : 0);
}

// The chance of each token. Top-k and min-p keep ties, while top-p cuts them by id.
std::vector<double> chances_of(const std::vector<float>& logits, const Draw& draw) {
  const Sampling& sampling = *draw.sampling;
  std::vector<double> scores(logits.size());
  for (const Token token : every_token(logits.size())) {
    scores[token] = score_of(token, logits[token], draw);
  }
  const std::vector<Token> order = ranked(every_token(logits.size()), scores);
  std::vector<double> chances(logits.size());
  chances[order.front()] = 1;
  if (sampling.temperature == 0) return chances;

  const std::size_t top_k = sampling.top_k > 0 ? sampling.top_k : order.size();
  const double least = scores[order[std::min(top_k, order.size()) - 1]];
  for (const Token token : order) {
    if (scores[token] < least) break;
    chances[token] = std::exp((scores[token] - scores[order.front()]) / sampling.temperature);
  }
  const double nucleus = sampling.top_p * std::reduce(chances.begin(), chances.end());
  double kept = 0;
  for (const Token token : order) {
    if ((kept > 0 && kept >= nucleus) || chances[token] < sampling.min_p) chances[token] = 0;
    kept += chances[token];
  }
  for (double& chance : chances) chance /= kept;
  return chances;
}

class Draws : public TargetTest {
 protected:
  static constexpr std::size_t kTokens = 1100;

  // A few likely tokens, three of them tied, at the ends of any slices that a backend may cut. The
  // others together have about a seventh of the mass.
  std::vector<float> peaked_logits() {
    std::vector<float> logits = dice.floats(kTokens, 1, -5.5F);
    for (const auto& [token, logit] : {std::pair{512, 2.0F},
                                       {1099, 1.75F},
                                       {0, 1.5F},
                                       {1024, 1.25F},
                                       {31, 1.25F},
                                       {256, 1.25F},
                                       {511, 0.75F},
                                       {1023, 0.5F}}) {
      logits[token] = logit;
    }
    return logits;
  }

  std::vector<Token> draw_many(HeadRig& rig, Draw draw, std::size_t count) {
    std::vector<Reduction> asked(count);
    for (Reduction& reduction : asked) {
      draw.key = extend_key(0, dice.seed());
      reduction.draw = draw;
    }
    std::vector<Token> tokens;
    for (const Reduced& got : rig.reduce(asked)) {
      EXPECT_EQ(got.status, Reduced::Status::kOk);
      EXPECT_EQ(got.drawn.logprob, got.normaliser.logprob(rig.logits().at(got.drawn.token)));
      tokens.push_back(got.drawn.token);
    }
    return tokens;
  }

  // Each likely token is counted by itself, and the others by thirds of the vocabulary.
  void expect_distribution(HeadRig& rig, const Draw& draw) {
    const std::size_t count = target().is_stand_in ? 400 : 5000;
    const std::vector<double> chances = chances_of(rig.logits(), draw);
    const auto bin_of = [&](Token token) {
      return chances[token] > 0.02 ? token : -1 - token / 370;
    };
    std::map<Token, double> expected;
    std::map<Token, double> found;
    for (const Token token : every_token(kTokens))
      expected[bin_of(token)] += count * chances[token];
    for (const Token token : draw_many(rig, draw, count)) {
      ASSERT_GT(chances[token], 0) << "token " << token << " should have been left out";
      ++found[bin_of(token)];
    }
    for (const auto& [bin, mean] : expected) {
      // Five deviations; and a bin that expects a dozen stays empty once in 160,000 times.
      EXPECT_NEAR(found[bin], mean, 1 + 5 * std::sqrt(mean * (1 - mean / count) + 1e-9)) << bin;
      EXPECT_TRUE(mean < 12 || found[bin] > 0) << bin;
    }
  }
};

TEST_P(Draws, FollowWhatTheFiltersKeep) {
  HeadRig rig(target(), peaked_logits());
  for (const Sampling& sampling :
       std::vector<Sampling>{{.temperature = 1.3F},
                             {.temperature = 2, .top_k = 4},     // Six stay, since three are tied.
                             {.temperature = 1, .top_p = 0.63},  // Ends among the tied ones.
                             {.temperature = 0.8F, .min_p = 0.3},
                             {.temperature = 3, .top_k = 300, .top_p = 0.2, .min_p = 0.01}}) {
    SCOPED_TRACE(concat("temperature ", sampling.temperature));
    expect_distribution(rig, {.sampling = &sampling});
  }
}

TEST_P(Draws, FilterWhatThePenaltiesLeave) {
  HeadRig rig(target(), peaked_logits());
  const Sampling sampling = {.logit_bias = {{700, 7.0F}, {0, kBan}},
                             .repetition_penalty = 1.4F,
                             .presence_penalty = 0.1F,
                             .frequency_penalty = 0.2F,
                             .temperature = 0.9F,
                             .top_k = 6,
                             .top_p = 0.9};
  const std::vector<Token> prompt = {31, 31, 5};
  const std::vector<Token> output = {512, 512, 1023};
  const std::vector<Token> banned = {1099};
  expect_distribution(rig, {&sampling, prompt, output, banned});
}

TEST_P(Draws, AtTheEndsOfEveryRange) {
  HeadRig rig(target(), peaked_logits());
  const std::vector<Token> three = {3, 600, 1098};
  for (const Sampling& sampling : std::vector<Sampling>{
           {.temperature = 1e-30F},
           {.temperature = 1, .top_k = 1},
           {.temperature = 1, .top_p = 0},
           {.temperature = 1, .top_p = 1e-30},
           {.temperature = 1, .min_p = 1},
           {.temperature = 1e30F, .top_k = 2},
           {.temperature = 1, .top_k = std::numeric_limits<int>::max(), .min_p = 1e-300},
           {.allow = three, .temperature = 1e30F},
           {.allow = three, .temperature = 1, .top_k = 50, .top_p = 0.999999},
           {.logit_bias = {{9, 3e38F}, {10, -3e38F}}, .temperature = 0.01F}}) {
    const Draw draw = {.sampling = &sampling};
    const std::vector<double> chances = chances_of(rig.logits(), draw);
    for (const Token token : draw_many(rig, draw, 6)) {
      EXPECT_GT(chances[token], 0) << token << " at temperature " << sampling.temperature;
    }
  }
}

// Few tokens are in play, so that the settings often meet on one, and decide the winner.
TEST_P(Draws, TheGreedyOneIsTheBestAfterPenaltiesAndBans) {
  struct Row {
    Sampling sampling;
    std::vector<Token> prompt, output, banned;
    std::vector<std::uint32_t> mask;
  };
  const std::vector<Token> in_play = {0, 31, 32, 255, 256, 297, 298};
  const auto some = [&](std::size_t most) {
    std::vector<Token> tokens(dice.between(0, most));
    for (Token& token : tokens) token = in_play[dice.between(0, in_play.size() - 1)];
    return tokens;
  };
  for (const float centre : {2.0F, -2.0F}) {
    std::vector<float> logits = dice.floats(299, 1, centre - 5);
    for (const Token token : in_play) logits[token] = dice.floats(1, 0.5F, centre)[0];
    HeadRig rig(target(), logits);
    std::vector<Row> rows(60);
    std::vector<Reduction> asked;
    for (auto& [sampling, prompt, output, banned, mask] : rows) {
      // Some lists are longer than any group of threads.
      prompt = some(dice.one_in(8) ? 2000 : 5);
      output = some(dice.one_in(8) ? 2000 : 12);
      banned = some(2);
      for (const Token token : some(3)) {
        sampling.logit_bias.emplace_back(token, dice.one_in(4) ? kBan : dice.floats(1)[0]);
      }
      if (dice.one_in(2)) sampling.repetition_penalty = dice.floats(1, 0.4F, 1.1F)[0];
      if (dice.one_in(2)) sampling.presence_penalty = dice.floats(1)[0];
      if (dice.one_in(2)) sampling.frequency_penalty = dice.floats(1, 0.4F)[0];
      if (dice.one_in(4)) (sampling.allow = some(9))->push_back(1);
      if (dice.one_in(3)) mask.resize(ceil_div(logits.size(), 32));
      for (std::uint32_t& word : mask) word = dice.seed() | 2;  // Token 1 is always left.
      asked.push_back({.draw = Draw{&sampling, prompt, output, banned, 0, mask}});
    }
    const std::vector<Reduced> got = rig.reduce(asked);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      ASSERT_EQ(got[row].status, Reduced::Status::kOk) << "row " << row;
      EXPECT_EQ(chances_of(rig.logits(), *asked[row].draw).at(got[row].drawn.token), 1) << row;
      EXPECT_EQ(got[row].greedy, ranked(in_play, rig.logits()).front());
    }
  }
}

TEST_P(Draws, OnlyBansLeaveNothingToDraw) {
  HeadRig rig(target(), dice.floats(40, 1, -2));
  const std::vector<Token> all = every_token(40);
  const std::vector<std::uint32_t> past_the_end = {0, 0xFFFFFF00};
  const std::vector<Token> seven = {7};
  const Sampling greedy;
  const Sampling warm = {.temperature = 1, .top_k = 3, .top_p = 0.5};
  const Sampling lifted = {.logit_bias = {{7, 100.0F}}, .allow = seven};
  const Sampling crushed = {
      .repetition_penalty = 3e38F, .frequency_penalty = 3e38F, .allow = seven, .temperature = 1};
  const std::vector<Reduced> got = rig.reduce({{Draw{.sampling = &greedy, .banned = all}},
                                               {Draw{.sampling = &warm, .banned = all}},
                                               {Draw{.sampling = &warm, .mask = past_the_end}},
                                               {Draw{.sampling = &lifted, .banned = seven}},
                                               {Draw{.sampling = &crushed, .output = all}}});
  for (std::size_t row = 0; row < 4; ++row) {
    EXPECT_EQ(got[row].status, Reduced::Status::kNothingToDraw) << "row " << row;
  }
  EXPECT_EQ(got[4].status, Reduced::Status::kOk);
  EXPECT_EQ(got[4].drawn.token, 7);
}

TEST_P(Draws, DependOnTheKeyAndTheStepAlone) {
  HeadRig rig(target(), std::vector(kTokens, 1.0F));
  const Sampling sampling = {.temperature = 1};
  const std::vector<Token> output = every_token(5);
  std::vector<Reduction> asked;
  for (const std::uint64_t key : {1ULL, 2ULL, 1ULL << 40, 3ULL << 40}) {
    for (std::size_t step = 0; step < output.size(); ++step) {
      asked.push_back({Draw{&sampling, {}, std::span(output).first(step), {}, key}});
    }
  }
  const std::vector<Reduced> forwards = rig.reduce(asked);
  std::ranges::reverse(asked);
  const std::vector<Reduced> backwards = rig.reduce(asked);
  std::set<Token> distinct;
  for (std::size_t i = 0; i < asked.size(); ++i) {
    EXPECT_EQ(forwards[i].drawn, backwards[asked.size() - 1 - i].drawn);
    distinct.insert(forwards[i].drawn.token);
  }
  EXPECT_GE(distinct.size(), asked.size() - 3);
}

KVFORK_ON_EVERY_TARGET(Draws);

}  // namespace
}  // namespace kvfork::testing
