#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "base/text.h"
#include "kernels/fixtures.h"
#include "kvfork/error.h"
#include "sampler/distribution.h"
#include "sampler/penalties.h"
#include "sampler/reducer.h"
#include "sampler/settings.h"

namespace kvfork {
namespace {

using kernels::kInfinity;
using ::testing::ElementsAre;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Sampling filters(float temperature, int top_k = 0, double top_p = 1, double min_p = 0) {
  Sampling sampling;
  sampling.temperature = temperature;
  sampling.top_k = top_k;
  sampling.top_p = top_p;
  sampling.min_p = min_p;
  return sampling;
}

std::string describe(const Sampling& sampling) {
  return concat("temperature ", sampling.temperature, ", top_k ", sampling.top_k, ", top_p ",
                sampling.top_p, ", min_p ", sampling.min_p);
}

// Each token's probability, with the filters done one by one on a sorted list, as transformers
// does.
std::vector<double> filtered(std::span<const float> scores, const Sampling& sampling) {
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t id) { return scores[id]; });
  std::vector<double> p;
  for (const double score : scores) {
    p.push_back(std::exp((score - scores[order[0]]) / sampling.temperature));
  }
  const auto renormalise = [&] {
    const double total = std::accumulate(p.begin(), p.end(), 0.0);
    for (double& share : p) share /= total;
  };

  if (sampling.top_k > 0) {
    const float kth = scores[order[std::min<std::size_t>(sampling.top_k, p.size()) - 1]];
    for (const std::size_t id : order) p[id] *= scores[id] >= kth ? 1 : 0;
  }
  renormalise();
  double from_below = 0;
  for (std::size_t place = order.size() - 1; place > 0; --place) {
    from_below += p[order[place]];
    if (from_below <= 1 - sampling.top_p) p[order[place]] = 0;
  }
  const double floor = sampling.min_p * p[order[0]];
  for (double& share : p) share *= share >= floor ? 1 : 0;
  renormalise();
  return p;
}

class Filters : public kernels::PathTest {
 protected:
  std::vector<Token> kept(const std::vector<float>& scores, const Sampling& sampling) {
    row_.assign(path(), scores);
    distribution_.assign(row_, sampling);
    std::vector<Token> tokens;
    for (Token token = 0; std::cmp_less(token, scores.size()); ++token) {
      if (distribution_.keeps(token)) tokens.push_back(token);
    }
    return tokens;
  }

  Token draw(std::span<const float> logits, const Sampling& sampling, std::uint64_t key,
             std::size_t step = 0) {
    const std::vector<Token> output(step);
    Reduction reduction;
    reduction.draw =
        Draw{.sampling = &sampling, .prompt = {}, .output = output, .banned = {}, .key = key};
    return reducer_.reduce(logits, reduction).drawn.token;
  }

 private:
  SlicedRow row_;
  Distribution distribution_{path()};
  Reducer reducer_{path()};
};

TEST_P(Filters, KeepTheSameTokensAsTheReference) {
  const Sampling settings[] = {filters(1),
                               filters(1, 1),
                               filters(1, 2),
                               filters(1, 50),
                               filters(1, 1000),
                               filters(1, 5000),
                               filters(1, 0, 0.9),
                               filters(0.5, 0, 0.3),
                               filters(2, 0, 1e-9),
                               filters(1, 0, 1, 0.05),
                               filters(3, 0, 1, 0.5),
                               filters(1, 0, 1, 1),
                               filters(1, 40, 0.57),
                               filters(1, 0, 0.8, 0.3),
                               filters(0.7, 300, 0.95, 0.01)};
  std::vector<float> tied = uniform(1100, -4, 4);
  for (float& score : tied) score = std::round(score);
  std::vector<float> sparse(1100, kBanned);
  for (int i = 0; i < 60; ++i) sparse[pick(kSliceWidth, 1099)] = uniform(1, -3, 3).front();

  for (const auto& scores : {uniform(1100, -9, 9), uniform(1100), tied, sparse, uniform(1)}) {
    for (const Sampling& sampling : settings) {
      const std::vector<double> p = filtered(scores, sampling);
      std::vector<Token> expected;
      for (std::size_t id = 0; id < p.size(); ++id) {
        if (p[id] > 0) expected.push_back(static_cast<Token>(id));
      }
      ASSERT_EQ(kept(scores, sampling), expected) << describe(sampling);
    }
  }
}

TEST_P(Filters, TopKAndMinPKeepTiesWhileTopPCutsThemById) {
  const std::vector<float> scores = {1, 0, 1, 1, kBanned, 1};
  EXPECT_THAT(kept(scores, filters(1, 2)), ElementsAre(0, 2, 3, 5));
  EXPECT_THAT(kept(scores, filters(1, 0, 1, 1)), ElementsAre(0, 2, 3, 5));
  // Two of the four make exactly a half, and only a larger share needs a third.
  EXPECT_THAT(kept(scores, filters(1, 2, 0.5)), ElementsAre(0, 2));
  EXPECT_THAT(kept(scores, filters(1, 2, 0.501)), ElementsAre(0, 2, 3));
}

TEST_P(Filters, SeededDrawsFitTheirDistribution) {
  constexpr std::size_t kDraws = 6000;
  // Twenty likely tokens over three slices, the ends of the row among them, and a wide thin tail.
  std::vector<float> logits = uniform(1046, -6, -5);
  for (std::size_t id = 0; id < logits.size(); id += 55) logits[id] = uniform(1).front();

  for (const Sampling& sampling : {filters(1), filters(0.5), filters(1, 7), filters(1, 0, 0.3),
                                   filters(2, 0, 1, 0.6), filters(1.3, 15, 0.8, 0.1)}) {
    SCOPED_TRACE(describe(sampling));
    const std::vector<double> p = filtered(logits, sampling);
    std::vector<double> counts(p.size());
    for (std::size_t i = 0; i < kDraws; ++i) {
      const Token token = draw(logits, sampling, draw_key(i / 20, 0, {}, {}), i % 20);
      ASSERT_GT(p[token], 0) << token;
      ++counts[token];
    }

    // Pearson's test. Rare tokens join the next one, until the bin expects enough.
    double chi_square = 0;
    double bins = 0;
    double expected = 0;
    double seen = 0;
    for (std::size_t id = 0; id < p.size(); ++id) {
      expected += p[id] * kDraws;
      seen += counts[id];
      if (expected < 20) continue;
      chi_square += (seen - expected) * (seen - expected) / expected;
      bins += 1;
      expected = seen = 0;
    }
    // Laurent and Massart's bound, which a fair draw passes but for one time in e^12.
    EXPECT_LT(chi_square, bins + 2 * std::sqrt(12 * bins) + 24);
  }
}

TEST_P(Filters, ADrawDependsOnItsKeyAndStepAlone) {
  const std::vector<float> logits = uniform(5000);
  const Sampling sampling = filters(1, 0, 0.9);
  const Token first = draw(logits, sampling, 1, 4);
  EXPECT_NE(draw(logits, sampling, 2, 4), first);
  EXPECT_NE(draw(logits, sampling, 1, 5), first);
  draw(uniform(9000), filters(2, 3), 1, 4);
  EXPECT_EQ(draw(logits, sampling, 1, 4), first);
}

TEST_P(Filters, ExtremeSettingsDrawSensibleTokens) {
  const std::vector<float> logits = {-1e15F, 3, 3.5, 2};
  Sampling hot = filters(1e30F);
  hot.logit_bias = {{0, -3e38F}, {3, -kInfinity}};
  Sampling forced = filters(1e-30F, 0, 0.9, 0.1);
  forced.logit_bias = {{1, 3e38F}, {2, -3e38F}};
  std::set<Token> drawn_when_hot;
  for (std::uint64_t key = 0; key < 50; ++key) {
    EXPECT_EQ(draw(logits, filters(1e-30F), key), 2);
    EXPECT_EQ(draw(logits, filters(9, 0, 0), key), 2);
    EXPECT_EQ(draw(logits, filters(9, 0, 1e-300), key), 2);
    EXPECT_EQ(draw(logits, forced, key), 1);
    drawn_when_hot.insert(draw(logits, hot, key));
  }
  EXPECT_THAT(drawn_when_hot, ElementsAre(1, 2));
}

INSTANTIATE_TEST_SUITE_P(Sampler, Filters, Filters::every_path(), Filters::path_name);

class PenaltiesTest : public ::testing::Test {
 protected:
  std::vector<float> scores(const std::vector<Token>& banned = {}) {
    const std::vector<float> logits = {4, -4, 4, -4, 4, 0};
    const std::vector<Token> prompt = {0, 1, 0, 2, 5};
    const std::vector<Token> output = {2, 3, 2, 2};
    const Draw draw{.sampling = &sampling, .prompt = prompt, .output = output, .banned = banned};
    EXPECT_TRUE(Penalties::apply_to(draw));
    penalties.apply(logits, draw);  // Nothing may carry over from one row to the next.
    const std::span<const float> result = penalties.apply(logits, draw);
    return {result.begin(), result.end()};
  }

  Sampling sampling;
  Penalties penalties;
};

TEST_F(PenaltiesTest, RepetitionTouchesEachIdOfThePromptAndOutputOnce) {
  sampling.repetition_penalty = 2;
  EXPECT_THAT(scores(), ElementsAre(2, -8, 2, -8, 4, 0));
}

TEST_F(PenaltiesTest, PresenceCountsEachIdOfTheOutputOnce) {
  sampling.presence_penalty = 0.5;
  EXPECT_THAT(scores(), ElementsAre(4, -4, 3.5, -4.5, 4, 0));
}

TEST_F(PenaltiesTest, FrequencyCountsEveryTokenOfTheOutput) {
  sampling.frequency_penalty = -0.5;
  EXPECT_THAT(scores(), ElementsAre(4, -4, 5.5, -3.5, 4, 0));
}

TEST_F(PenaltiesTest, BiasComesFirstThenRepetitionThenTheOutputCounts) {
  sampling.logit_bias = {{2, -6}, {3, 10}};
  EXPECT_THAT(scores(), ElementsAre(4, -4, -2, 6, 4, 0));
  sampling.repetition_penalty = 2;
  sampling.presence_penalty = 0.25;
  sampling.frequency_penalty = 1;
  EXPECT_THAT(scores(), ElementsAre(2, -8, -7.25, 1.75, 4, 0));
}

TEST_F(PenaltiesTest, NothingLiftsABan) {
  EXPECT_THAT(scores({4}), ElementsAre(4, -4, 4, -4, kBanned, 0));
  sampling.allow = {4, 1, 0, 3, 3};
  EXPECT_THAT(scores(), ElementsAre(4, -4, kBanned, -4, 4, kBanned));
  sampling.logit_bias = {{0, -kInfinity}, {0, 5}, {2, 100}, {3, 100}};
  sampling.frequency_penalty = -3e38F;
  EXPECT_THAT(scores({3}), ElementsAre(kBanned, -4, kBanned, kBanned, 4, kBanned));
}

TEST_F(PenaltiesTest, AHugePenaltyBansNothing) {
  sampling.frequency_penalty = 3e38F;
  EXPECT_THAT(scores(), ElementsAre(4, -4, -1e38F, -1e38F, 4, 0));
}

TEST(DrawKey, DependsOnTheSeedTheSampleAndEveryIdButNotOnTheSeam) {
  using Ids = std::vector<Token>;
  const std::uint64_t key = draw_key(1, 2, Ids{5}, Ids{6, 0});
  EXPECT_EQ(draw_key(1, 2, Ids{5, 6, 0}, {}), key);
  const std::set<std::uint64_t> keys = {key,
                                        draw_key(0, 2, Ids{5}, Ids{6, 0}),
                                        draw_key(1, 3, Ids{5}, Ids{6, 0}),
                                        draw_key(2, 1, Ids{5}, Ids{6, 0}),
                                        draw_key(1, 2, Ids{6}, Ids{5, 0}),
                                        draw_key(1, 2, Ids{5}, Ids{6})};
  EXPECT_EQ(keys.size(), 6U);
}

TEST(DrawKey, IsSplitMix64SoThatSeedsKeepTheirResults) {
  // The generator's first two outputs from a state of zero.
  EXPECT_EQ(extend_key(0, 0), 0xE220A8397B1DCDAFU);
  EXPECT_EQ(extend_key(0, 1), 0x6E789E6AA1B965F4U);
}

TEST(CheckSampling, AcceptsTheEndsOfEveryRange) {
  Sampling edges = filters(1e30F, std::numeric_limits<int>::max(), 0, 1);
  edges.logit_bias = {{0, -kInfinity}, {9, 3e38F}};
  edges.allow = {0, 9};
  edges.repetition_penalty = 1e-30F;
  edges.presence_penalty = -5;
  EXPECT_NO_THROW(check_sampling(edges, 10));
  EXPECT_NO_THROW(check_sampling({}, 10));
}

TEST(CheckSampling, NamesTheSettingAndItsValue) {
  const std::pair<void (*)(Sampling&), const char*> faults[] = {
      {[](Sampling& s) { s = filters(-1); }, "temperature is -1"},
      {[](Sampling& s) { s = filters(kNan); }, "temperature is nan"},
      {[](Sampling& s) { s = filters(kInfinity); }, "temperature is inf"},
      {[](Sampling& s) { s = filters(1, -1); }, "top_k is -1"},
      {[](Sampling& s) { s = filters(1, 0, 1.5); }, "top_p is 1.5"},
      {[](Sampling& s) { s = filters(1, 0, kNan); }, "top_p is nan"},
      {[](Sampling& s) { s = filters(1, 0, 1, -0.1); }, "min_p is -0.1"},
      {[](Sampling& s) { s.top_k = 5; }, "top_k needs a temperature"},
      {[](Sampling& s) { s.top_p = 0.5; }, "top_p needs a temperature"},
      {[](Sampling& s) { s.min_p = 0.5; }, "min_p needs a temperature"},
      {[](Sampling& s) { s.repetition_penalty = 0; }, "repetition_penalty is 0"},
      {[](Sampling& s) { s.presence_penalty = kNan; }, "presence_penalty is nan"},
      {[](Sampling& s) { s.frequency_penalty = -kInfinity; }, "frequency_penalty is -inf"},
      {[](Sampling& s) { s.logit_bias = {{10, 1}}; }, "logit_bias has token id 10"},
      {[](Sampling& s) { s.logit_bias = {{3, kInfinity}}; }, "logit_bias for token 3 is inf"},
      {[](Sampling& s) { s.logit_bias = {{3, kNan}}; }, "logit_bias for token 3 is nan"},
      {[](Sampling& s) { s.allow.emplace(); }, "allow is empty"},
      {[](Sampling& s) { s.allow = {0, -1}; }, "allow has token id -1 at index 1"}};
  for (const auto& [spoil, message] : faults) {
    Sampling sampling;
    spoil(sampling);
    EXPECT_THAT([&] { check_sampling(sampling, 10); },
                ::testing::ThrowsMessage<InputError>(::testing::HasSubstr(message)));
  }
}

}  // namespace
}  // namespace kvfork
