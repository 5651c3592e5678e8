#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/fixtures.h"

namespace kvfork::kernels {
namespace {

// On both sides of every vector width.
constexpr std::size_t kCounts[] = {1, 3, 4, 5, 8, 15, 16, 17, 31, 32, 33, 100, 577};

class RowRoutines : public PathTest {
 protected:
  void expect_norm(bool centred) {
    constexpr float kEpsilon = 0.01F;  // Large enough to be missed.
    for (const std::size_t width : kCounts) {
      std::vector<float> x = uniform(width, 2, 4);
      const std::vector<float> weight = uniform(width);
      const std::vector<float> bias = centred ? uniform(width) : std::vector<float>(width);
      const float* optional_bias = centred ? bias.data() : nullptr;
      std::vector<float> out(width + 1, kUnwritten);
      path().norm(x.data(), width, weight.data(), optional_bias, kEpsilon, out.data());
      ASSERT_EQ(out.back(), kUnwritten);

      const double mean = centred ? std::accumulate(x.begin(), x.end(), 0.0) / width : 0;
      double variance = 0;
      for (const float value : x) variance += (value - mean) * (value - mean) / width;
      const double scale = 1 / std::sqrt(variance + kEpsilon);
      // The two sums, in four lanes at worst, and a few more roundings, on inputs of at most 4.
      const double tolerance = (width / 2.0 + 8) * kFloat32Roundoff * (4 * scale + 1);
      for (std::size_t i = 0; i < width; ++i) {
        ASSERT_NEAR(out[i], (x[i] - mean) * scale * weight[i] + bias[i], tolerance) << width;
      }

      path().norm(x.data(), width, weight.data(), optional_bias, kEpsilon, x.data());
      ASSERT_EQ(bits_of(x), bits_of(std::span(out).first(width))) << "in place";
    }
  }
};

TEST_P(RowRoutines, LayerNormMatchesTheReference) { expect_norm(true); }

TEST_P(RowRoutines, RmsNormMatchesTheReference) { expect_norm(false); }

TEST_P(RowRoutines, RotatePairsTheTwoHalves) {
  for (const std::size_t half : kCounts) {
    std::vector<float> x = uniform(2 * half);
    const std::vector<float> cos = uniform(half);
    const std::vector<float> sin = uniform(half);
    std::vector<float> out(2 * half + 1, kUnwritten);
    path().rotate(x.data(), 2 * half, cos.data(), sin.data(), out.data());
    ASSERT_EQ(out.back(), kUnwritten);
    for (std::size_t i = 0; i < half; ++i) {
      const double a = x[i];
      const double b = x[half + i];
      // Two products of at most 1, and their sum.
      ASSERT_NEAR(out[i], a * cos[i] - b * sin[i], 4 * kFloat32Roundoff);
      ASSERT_NEAR(out[half + i], b * cos[i] + a * sin[i], 4 * kFloat32Roundoff);
    }

    path().rotate(x.data(), 2 * half, cos.data(), sin.data(), x.data());
    ASSERT_EQ(bits_of(x), bits_of(std::span(out).first(2 * half))) << "in place";
  }
}

TEST_P(RowRoutines, ExpIsWithinThreeUlpOverItsWholeRange) {
  const std::vector<float> x = uniform(100'000, -87, 0);
  std::vector<float> out(x.size());
  path().exp_sum(x.data(), x.size(), 0, 1, out.data());
  for (std::size_t i = 0; i < x.size(); ++i) {
    ASSERT_NEAR(out[i] / std::exp(double{x[i]}), 1, 6 * kFloat32Roundoff) << x[i];
  }
}

TEST_P(RowRoutines, ExpSumShiftsScalesAndSums) {
  for (const std::size_t count : kCounts) {
    std::vector<float> x = uniform(count, -5, 3);
    std::vector<float> out(count + 1, kUnwritten);
    const float sum = path().exp_sum(x.data(), count, 3, 0.7F, out.data());
    ASSERT_EQ(out.back(), kUnwritten);
    double exact = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const double term = std::exp(double{(x[i] - 3) * 0.7F});
      ASSERT_NEAR(out[i], term, 6 * kFloat32Roundoff * term);
      exact += term;
    }
    ASSERT_NEAR(sum, exact, (count / 4.0 + 10) * kFloat32Roundoff * exact);

    ASSERT_EQ(path().exp_sum(x.data(), count, 3, 0.7F, nullptr), sum);
    path().exp_sum(x.data(), count, 3, 0.7F, x.data());
    ASSERT_EQ(bits_of(x), bits_of(std::span(out).first(count))) << "in place";
  }
}

TEST_P(RowRoutines, ExpSumIsExactAtTheEndsAndKeepsNotANumber) {
  std::vector<float> x = {2, -kInfinity, -1000, -3e38F};
  EXPECT_EQ(path().exp_sum(x.data(), x.size(), 2, 1, x.data()), 1);
  EXPECT_EQ(bits_of(x), bits_of(std::vector<float>{1, 0, 0, 0}));
  EXPECT_EQ(path().exp_sum(x.data(), 0, 2, 1, nullptr), 0);
  x[2] = std::numeric_limits<float>::quiet_NaN();
  EXPECT_TRUE(std::isnan(path().exp_sum(x.data(), x.size(), 2, 1, nullptr)));
}

TEST_P(RowRoutines, MaxFindsThePeakAnywhereAndLooksNoFurther) {
  for (const std::size_t count : kCounts) {
    std::vector<float> x = uniform(count, -9, -2);
    x.push_back(kInfinity);
    for (std::size_t at = 0; at < count; ++at) {
      x[at] = -1;
      ASSERT_EQ(path().max(x.data(), count), -1) << at << " of " << count;
      x[at] = -kInfinity;
    }
    EXPECT_EQ(path().max(x.data(), count), -kInfinity);
  }
  EXPECT_EQ(path().max(nullptr, 0), -kInfinity);
}

TEST_P(RowRoutines, InRangeNoticesAFaultAnywhereAndLooksNoFurther) {
  const float largest = std::nextafter(0x1p127F, 0.0F);
  for (const std::size_t count : {1, 3, 4, 15, 16, 17, 33, 100}) {
    std::vector<float> x(count, largest);
    x.push_back(kInfinity);
    for (std::size_t at = 0; at < count; ++at) {
      for (const float fault : {0x1p127F, -0x1p127F, kInfinity, -kInfinity, std::nanf("")}) {
        x[at] = fault;
        ASSERT_FALSE(path().in_range(x.data(), count)) << fault << " at " << at << " of " << count;
      }
      x[at] = at % 2 == 0 ? -largest : 0;
      ASSERT_TRUE(path().in_range(x.data(), count)) << at << " of " << count;
    }
  }
}

TEST_P(RowRoutines, DotMatchesTheReference) {
  for (const std::size_t count : kCounts) {
    const std::vector<float> x = uniform(count + 1);
    const std::vector<float> y = uniform(count + 1);
    double exact = 0;
    double magnitude = 0;
    for (std::size_t i = 0; i < count; ++i) {
      exact += double{x[i]} * y[i];
      magnitude += std::abs(x[i] * y[i]);
    }
    ASSERT_NEAR(path().dot(x.data(), y.data(), count), exact,
                (count / 4.0 + 5) * kFloat32Roundoff * magnitude);
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, RowRoutines, PathTest::every_path(), PathTest::path_name);

}  // namespace
}  // namespace kvfork::kernels
