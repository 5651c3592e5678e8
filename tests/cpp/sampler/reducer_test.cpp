#include "sampler/reducer.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/fixtures.h"
#include "sampler/sliced_row.h"

namespace kvfork {
namespace {

using kernels::kFloat32Roundoff;
using kernels::kInfinity;
using Status = Reduced::Status;

constexpr std::size_t kWidths[] = {1, 7, kSliceWidth, kSliceWidth + 1, 50'257};
// The relative error of a slice's sum, in four lanes at worst, is the absolute error of its log.
constexpr double kLogSumError = (kSliceWidth / 4.0 + 32) * kFloat32Roundoff;

std::vector<double> log_softmax(std::span<const float> logits) {
  const double peak = std::ranges::max(logits);
  double mass = 0;
  for (const float logit : logits) mass += std::exp(logit - peak);
  const double log_mass = std::log(mass);
  std::vector<double> logprobs;
  for (const float logit : logits) logprobs.push_back(logit - peak - log_mass);
  return logprobs;
}

// Beside the sum, a log-probability is rounded when the peak and then the sum are taken out.
void expect_logprob(float actual, double exact) {
  EXPECT_NEAR(actual, exact, kLogSumError + 4 * kFloat32Roundoff * std::abs(exact));
}

std::vector<Token> every(std::size_t step, std::size_t width) {
  std::vector<Token> tokens;
  for (std::size_t id = 0; id < width; id += step) tokens.push_back(static_cast<Token>(id));
  return tokens;
}

class Reduce : public kernels::PathTest {
 protected:
  // One reducer serves a whole test, so that anything left in its scratch would show.
  Reducer reducer{path()};
};

TEST_P(Reduce, LogprobsAndEntropyMatchTheReference) {
  for (const std::size_t width : kWidths) {
    // The last is far from zero, as GPT-2's are.
    for (const auto& logits :
         {uniform(width), uniform(width, -30, 30), uniform(width, -120, -99)}) {
      const std::vector<Token> chosen = {static_cast<Token>(width - 1), 0, 0};
      std::vector<float> copy(width);
      Reduction reduction;
      reduction.chosen = chosen;
      reduction.all_logits = copy;
      reduction.entropy = true;
      const Reduced result = reducer.reduce(logits, reduction);

      ASSERT_EQ(result.status, Status::kOk);
      EXPECT_EQ(copy, logits);
      EXPECT_EQ(result.chosen_logits, (std::vector{logits.back(), logits[0], logits[0]}));
      EXPECT_EQ(result.greedy, std::ranges::max_element(logits) - logits.begin());
      const std::vector<double> exact = log_softmax(logits);
      for (const Token token : {result.greedy, chosen[0], chosen[1]}) {
        expect_logprob(result.normaliser.logprob(logits[token]), exact[token]);
      }
      double entropy = 0;
      for (const double logprob : exact) entropy -= std::exp(logprob) * logprob;
      // The log of a sum, and the ratio of two more.
      EXPECT_NEAR(result.entropy, entropy, kLogSumError * (1 + 2 * entropy));
    }
  }
}

TEST_P(Reduce, MassMatchesTheReference) {
  for (const std::size_t width : kWidths) {
    const std::vector<float> logits = uniform(width, -8, 8);
    const std::vector<double> exact = log_softmax(logits);
    for (const std::size_t step : {1, 3, 1000}) {
      const std::vector<Token> tokens = every(step, width);
      Reduction reduction;
      reduction.mass_of = tokens;
      double mass = 0;
      for (const Token token : tokens) mass += std::exp(exact[token]);
      const float log_mass = reducer.reduce(logits, reduction).log_mass;
      EXPECT_NEAR(log_mass, std::log(mass), 2 * kLogSumError);
      EXPECT_LE(log_mass, 0);
    }
  }
}

TEST_P(Reduce, AMassTooSmallForAFloatStillHasALog) {
  const std::vector<Token> tokens = {2, 0};
  Reduction reduction;
  reduction.mass_of = tokens;
  expect_logprob(reducer.reduce(std::vector<float>{-500, 0, -500}, reduction).log_mass,
                 std::log(2) - 500);
}

TEST_P(Reduce, TopListsEqualAStableSort) {
  for (const std::size_t width : {1, 7, 513, 6000}) {
    std::vector<float> tied = uniform(width, -3, 3);
    for (float& logit : tied) logit = std::round(logit);
    // Every token beats all before it, which is the worst case for a rising bar.
    std::vector<float> rising(width);
    std::iota(rising.begin(), rising.end(), 0.0F);

    for (const auto& logits : {uniform(width), tied, rising, std::vector<float>(width)}) {
      for (const std::size_t step : {1, 3}) {
        const std::vector<Token> among = every(step, width);
        std::vector<Token> sorted = among;
        std::ranges::stable_sort(sorted, [&](Token a, Token b) { return logits[a] > logits[b]; });
        for (const std::size_t count : {1, 2, 12, 13, 700, 9000}) {
          Reduction reduction;
          reduction.top = count;
          if (step > 1) reduction.top_among = among;
          const Reduced result = reducer.reduce(logits, reduction);
          std::vector<TokenLogprob> expected;
          for (const Token token : std::span(sorted).first(std::min(count, sorted.size()))) {
            expected.push_back({token, result.normaliser.logprob(logits[token])});
          }
          ASSERT_EQ(result.top, expected) << count << " of " << width << " by " << step;
        }
      }
    }
  }
}

TEST_P(Reduce, TopAmongNothingIsEmpty) {
  Reduction reduction;
  reduction.top = 3;
  reduction.top_among = std::span<const Token>();
  EXPECT_TRUE(reducer.reduce(uniform(9), reduction).top.empty());
}

TEST_P(Reduce, GreedyTiesGoToTheLowerId) {
  std::vector<float> logits = uniform(2000);
  logits[1700] = logits[601] = logits[600] = 2;
  const Sampling greedy;
  Reduction reduction;
  reduction.draw.emplace().sampling = &greedy;
  const Reduced result = reducer.reduce(logits, reduction);
  EXPECT_EQ(result.greedy, 600);
  EXPECT_EQ(result.drawn.token, 600);
}

TEST_P(Reduce, LogprobsAreRawWhateverTheSampling) {
  const std::vector<float> logits = uniform(2000, -5, 5);
  Reduction reduction;
  reduction.top = 4;
  const Reduced plain = reducer.reduce(logits, reduction);

  Sampling sampling;
  sampling.logit_bias = {{9, 100}};
  sampling.temperature = 1.5;
  sampling.top_p = 0.2;
  reduction.draw.emplace().sampling = &sampling;
  const Reduced sampled = reducer.reduce(logits, reduction);
  EXPECT_EQ(sampled.drawn, (TokenLogprob{9, plain.normaliser.logprob(logits[9])}));
  EXPECT_EQ(sampled.top, plain.top);
  EXPECT_EQ(sampled.greedy, plain.greedy);
}

TEST_P(Reduce, ThreadsThatShareARowChangeNoBit) {
  Profile profile;
  profile.enable();
  ThreadPool helpers(5, profile);
  Sampling sampling;
  sampling.temperature = 1.5;
  sampling.top_p = 0.3;
  Reduction reduction;
  reduction.top = 3;
  reduction.draw.emplace().sampling = &sampling;
  for (const std::size_t width : kWidths) {
    std::vector<float> logits = uniform(width, -9, 9);
    for (std::uint64_t key = 0; key < 8; ++key) {
      reduction.draw->key = key;
      sampling.logit_bias.clear();
      if (key % 2 == 1) sampling.logit_bias = {{0, 2}};
      const Reduced alone = reducer.reduce(logits, reduction);
      const Reduced shared = reducer.reduce(logits, reduction, &helpers);
      EXPECT_EQ(shared.drawn, alone.drawn);
      EXPECT_EQ(shared.top, alone.top);
      EXPECT_EQ(shared.greedy, alone.greedy);
    }
    logits.back() = -kInfinity;
    EXPECT_EQ(reducer.reduce(logits, reduction, &helpers).status, Status::kNotFinite);
  }
  EXPECT_EQ(profile.take_most_tasks(), helpers.size());
}

TEST_P(Reduce, ANonFiniteLogitFailsItsRowAlone) {
  Sampling sampling;
  sampling.temperature = 1;
  Reduction reduction;
  reduction.draw.emplace().sampling = &sampling;
  reduction.top = 2;
  const std::vector<float> good = uniform(1030);
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(), kInfinity, -kInfinity, 1e30F}) {
    for (const std::size_t at : {0, 511, 700, 1029}) {
      std::vector<float> logits = good;
      logits[at] = bad;
      EXPECT_EQ(reducer.reduce(logits, reduction).status, Status::kNotFinite) << bad << ' ' << at;
      EXPECT_EQ(reducer.reduce(good, reduction).status, Status::kOk);
    }
  }
}

TEST_P(Reduce, BanningEveryTokenLeavesNothingToDraw) {
  const std::vector<Token> banned = {1};
  Sampling sampling;
  sampling.allow = {1, 2};
  sampling.logit_bias = {{2, -kInfinity}};
  Reduction reduction;
  reduction.draw.emplace().sampling = &sampling;
  reduction.draw->banned = banned;
  for (const float temperature : {0.0F, 1.0F}) {
    sampling.temperature = temperature;
    EXPECT_EQ(reducer.reduce(uniform(5), reduction).status, Status::kNothingToDraw);
  }
}

INSTANTIATE_TEST_SUITE_P(Sampler, Reduce, Reduce::every_path(), Reduce::path_name);

}  // namespace
}  // namespace kvfork
