#include <array>
#include <cmath>

#include "kernels/fixtures.h"

namespace kvfork::kernels {
namespace {

class Recurrences : public PathTest {
 protected:
  static constexpr std::size_t kTokens = 23;
  static constexpr std::size_t kKeyDim = 19;
  static constexpr std::size_t kColumns = 37;
  static constexpr std::size_t kStateStride = 48;
  static constexpr std::size_t kStride = 2 * kKeyDim + kColumns;

  Recurrences() {
    for (std::size_t token = 0; token < kTokens; ++token) {
      const std::vector<float> drawn = uniform(3, 0.5F, 1);
      gates.push_back(
          {drawn[0], drawn[1], path().dot(key(token), query(token), kKeyDim), drawn[2]});
    }
  }

  const float* query(std::size_t token) const { return &inputs[token * kStride]; }
  const float* key(std::size_t token) const { return query(token) + kKeyDim; }
  const float* value(std::size_t token) const { return key(token) + kKeyDim; }

  void scan(bool erases, std::size_t first, std::size_t count, const float* from, float* to,
            std::vector<float>& out) const {
    path().scan({from, to, kStateStride, kKeyDim, kColumns, erases, count, query(first), key(first),
                 value(first), kStride, &gates[first], 1, &out[first * kColumns], kColumns});
  }

  std::vector<float> inputs = uniform(kTokens * kStride, -0.3F, 0.3F);
  std::vector<float> start = uniform(kKeyDim * kStateStride);
  std::vector<Gates> gates;
};

// The reference updates the state first, and then reads it, as the papers do.
TEST_P(Recurrences, AScanFollowsTheDefinition) {
  for (const bool erases : {false, true}) {
    std::vector<float> end(start.size());
    std::vector<float> out(kTokens * kColumns + 1, kUnwritten);
    scan(erases, 0, kTokens, start.data(), end.data(), out);
    EXPECT_EQ(out.back(), kUnwritten);

    for (std::size_t column = 0; column < kColumns; ++column) {
      std::array<double, kKeyDim> state{};
      for (std::size_t i = 0; i < kKeyDim; ++i) state[i] = start[i * kStateStride + column];
      for (std::size_t token = 0; token < kTokens; ++token) {
        double delta = value(token)[column];
        for (std::size_t i = 0; i < kKeyDim; ++i) {
          state[i] *= gates[token].decay;
          delta -= erases ? state[i] * key(token)[i] : 0;
        }
        double expected = double{gates[token].skip} * value(token)[column];
        for (std::size_t i = 0; i < kKeyDim; ++i) {
          state[i] += key(token)[i] * delta * gates[token].write;
          expected += state[i] * query(token)[i];
        }
        ASSERT_NEAR(out[token * kColumns + column], expected, 32 * kFloat32Roundoff);
      }
      for (std::size_t i = 0; i < kKeyDim; ++i) {
        ASSERT_NEAR(end[i * kStateStride + column], state[i], 32 * kFloat32Roundoff);
      }
    }
  }
}

TEST_P(Recurrences, ATokenHasTheSameBitsTriedAloneOrInAnyRun) {
  for (const bool erases : {false, true}) {
    std::vector<float> whole_state(start.size());
    std::vector<float> whole(kTokens * kColumns);
    scan(erases, 0, kTokens, start.data(), whole_state.data(), whole);

    std::vector<float> state = start;
    std::vector<float> in_runs(whole.size());
    std::vector<float> tried = whole;
    for (std::size_t first = 0, count = 0; first < kTokens; first += count) {
      count = pick(1, std::min<std::size_t>(kTokens - first, 4));
      tried[first * kColumns] = kUnwritten;
      scan(erases, first, 1, state.data(), nullptr, tried);
      scan(erases, first, count, state.data(), state.data(), in_runs);
    }
    EXPECT_EQ(bits_of(in_runs), bits_of(whole));
    EXPECT_EQ(bits_of(tried), bits_of(whole));
    EXPECT_EQ(bits_of(state), bits_of(whole_state));
  }
}

TEST_P(Recurrences, AConvolutionKeepsItsChannelsApart) {
  const std::array taps = {value(0), value(1), value(2)};
  const std::vector<float> bias = uniform(kColumns);
  for (const bool has_silu : {false, true}) {
    std::vector<float> out(kColumns + 1, kUnwritten);
    path().convolve({taps.data(), taps.size(), kColumns, start.data(), kStateStride, bias.data(),
                     has_silu, out.data()});
    EXPECT_EQ(out.back(), kUnwritten);
    for (std::size_t i = 0; i < kColumns; ++i) {
      double sum = bias[i];
      for (std::size_t tap = 0; tap < taps.size(); ++tap) {
        sum += double{taps[tap][i]} * start[tap * kStateStride + i];
      }
      ASSERT_NEAR(out[i], has_silu ? sum / (1 + std::exp(-sum)) : sum, 12 * kFloat32Roundoff);
    }
  }
}

TEST_P(Recurrences, GatesAndSumsCombineTwoRows) {
  for (const Combination how : {Combination::kCopy, Combination::kAdd, Combination::kMultiply,
                                Combination::kSigmoidGate, Combination::kSiluGate}) {
    std::vector<float> x = start;
    path().combine(how, x.data(), inputs.data(), 4, kColumns);
    EXPECT_EQ(x[kColumns], start[kColumns]);
    for (std::size_t i = 0; i < kColumns; ++i) {
      const double a = start[i];
      const double b = 4.0 * inputs[i];
      const std::array expected = {b, a + b, a * b, a / (1 + std::exp(-b)),
                                   a * b / (1 + std::exp(-b))};
      ASSERT_NEAR(x[i], expected[static_cast<std::size_t>(how)], 12 * kFloat32Roundoff);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Recurrences, PathTest::every_path(), PathTest::path_name);

}  // namespace
}  // namespace kvfork::kernels
