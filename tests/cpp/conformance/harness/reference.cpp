#include "conformance/harness/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "kernels/fixtures.h"

namespace kvfork::testing::reference {
namespace {

using kernels::kBFloat16Roundoff;
using kernels::kFloat32Roundoff;

// A group's peak is within five deviations, so rounding it to 8 bits adds noise of at most
// 5 / 127 / sqrt(12) of the signal. This allows that noise six deviations.
constexpr double kInt8Noise = 0.07;

Estimate after_roundings(double count, double value, double error) {
  return {value, error + count * kFloat32Roundoff * (std::abs(value) + error)};
}

double error_of_product(Estimate a, Estimate b) {
  return a.error * (std::abs(b.value) + b.error) + std::abs(a.value) * b.error;
}

// Relative to the sum of the terms' sizes. Tensor cores truncate, which is twice a rounding.
double error_of_sum(std::size_t terms) { return 2 * kFloat32Roundoff * (terms + 2.0); }

Estimate float_dot(std::span<const Estimate> x, std::span<const Estimate> y) {
  Estimate sum;
  double size = 0;
  for (std::size_t k = 0; k < x.size(); ++k) {
    sum.value += x[k].value * y[k].value;
    sum.error += error_of_product(x[k], y[k]);
    size += std::abs(x[k].value * y[k].value);
  }
  return {sum.value, sum.error + error_of_sum(x.size()) * size};
}

}  // namespace

Estimate operator+(Estimate a, Estimate b) {
  return after_roundings(1, a.value + b.value, a.error + b.error);
}

Estimate operator*(Estimate a, Estimate b) {
  return after_roundings(1, a.value * b.value, error_of_product(a, b));
}

Estimates exactly(std::span<const float> numbers) {
  Estimates exact(numbers.size());
  for (std::size_t i = 0; i < numbers.size(); ++i) exact[i].value = numbers[i];
  return exact;
}

Estimates rounded(Estimates numbers, Element element) {
  if (element == Element::kFloat32) return numbers;
  for (Estimate& number : numbers) {
    const double low = kernels::rounded(static_cast<float>(number.value - number.error), element);
    const double high = kernels::rounded(static_cast<float>(number.value + number.error), element);
    number = {(low + high) / 2, (high - low) / 2};
  }
  return numbers;
}

Estimates as_input(Estimates numbers, Arithmetic arithmetic) {
  if (arithmetic != Arithmetic::kBFloat16) return numbers;
  return rounded(std::move(numbers), Element::kBFloat16);
}

Estimate dot(std::span<const Estimate> x, std::span<const Estimate> y, Arithmetic arithmetic) {
  Estimate sum = float_dot(x, y);
  if (arithmetic == Arithmetic::kInt8) {
    sum.error += kInt8Noise * std::sqrt(2 * float_dot(x, x).value * float_dot(y, y).value /
                                        static_cast<double>(x.size()));
  }
  return sum;
}

// These functions have slopes below 1.2, and a dozen roundings of their own.
Estimate activate(Output output, Estimate x) {
  const double at = x.value;
  double share = 1 / (1 + std::exp(-at));
  if (output == Output::kGeluErf) share = std::erfc(-at / std::numbers::sqrt2) / 2;
  if (output == Output::kGeluTanh) {
    share = (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (at + 0.044715 * at * at * at))) / 2;
  }
  return {at * share, 1.2 * x.error + 12 * kFloat32Roundoff * std::abs(at)};
}

Estimates normalise(std::span<const float> x, const NormWeights& norm) {
  const auto width = static_cast<double>(x.size());
  Estimates out = exactly(x);
  if (!norm.bias.empty()) {
    const Estimate minus_mean = float_dot(out, Estimates(x.size(), {-1 / width}));
    for (Estimate& number : out) number = number + minus_mean;
  }
  const Estimate variance = float_dot(out, out) * Estimate{1 / width} + Estimate{norm.epsilon};
  const double scale = 1 / std::sqrt(variance.value);
  const Estimate inverse =
      after_roundings(4, scale, 1 / std::sqrt(variance.value - variance.error) - scale);
  for (std::size_t i = 0; i < out.size(); ++i) {
    out[i] = out[i] * inverse * Estimate{norm.weight[i]};
    if (!norm.bias.empty()) out[i] = out[i] + Estimate{norm.bias[i]};
  }
  return out;
}

Estimates rotate(const Estimates& head, std::size_t position, std::span<const float> frequencies) {
  // A good float32 sine is within two steps.
  constexpr double kSineError = 4 * kFloat32Roundoff;
  const std::size_t half = frequencies.size();
  Estimates out = head;
  for (std::size_t i = 0; i < half; ++i) {
    // As in transformers, the angle itself is a float32.
    const double angle = static_cast<float>(position) * frequencies[i];
    const Estimate cos = {std::cos(angle), kSineError};
    const Estimate sin = {std::sin(angle), kSineError};
    out[i] = head[i] * cos + head[half + i] * Estimate{-sin.value, sin.error};
    out[half + i] = head[half + i] * cos + head[i] * sin;
  }
  return out;
}

Estimates attend(const Estimates& query, std::span<const KeyValue> seen, float scale,
                 Element element) {
  Estimates scores(seen.size());
  for (std::size_t i = 0; i < seen.size(); ++i) {
    scores[i] = float_dot(query, seen[i].key) * Estimate{scale};
  }
  const double peak = std::ranges::max(scores, {}, &Estimate::value).value;
  // A zero query weighs every position as exactly one, whatever the format.
  const bool is_flat = std::ranges::all_of(query, [](Estimate x) { return x.value == 0; });
  const double roundoff = element == Element::kBFloat16 && !is_flat ? kBFloat16Roundoff : 0;

  Estimates weights(seen.size());
  for (std::size_t i = 0; i < seen.size(); ++i) {
    const auto [score, error] = scores[i];
    const double exponent_error = 4 * kFloat32Roundoff * (std::abs(score) + std::abs(peak) + 4);
    const double weight = std::exp(score - peak);
    weights[i] = {weight, weight * std::expm1(error + exponent_error + roundoff)};
  }
  const Estimate mass = float_dot(weights, Estimates(seen.size(), {1}));
  const Estimate inverse =
      after_roundings(2, 1 / mass.value, 1 / (mass.value - mass.error) - 1 / mass.value);

  Estimates out(query.size());
  Estimates column(seen.size());
  for (std::size_t dim = 0; dim < out.size(); ++dim) {
    for (std::size_t i = 0; i < seen.size(); ++i) column[i] = seen[i].value[dim];
    out[dim] = float_dot(weights, column) * inverse;
  }
  return out;
}

::testing::AssertionResult matches(std::span<const float> actual,
                                   std::span<const Estimate> expected) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " numbers, not " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i].value) <= expected[i].error) continue;
    return ::testing::AssertionFailure()
           << "Number " << i << " of " << actual.size() << " is " << actual[i]
           << ", and not within " << expected[i].error << " of " << expected[i].value;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace kvfork::testing::reference
