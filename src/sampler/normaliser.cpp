#include "sampler/normaliser.h"

#include <array>
#include <cmath>

namespace kvfork {

std::optional<Normaliser> normalise(const kernels::Kernels& kernels, const SlicedRow& logits) {
  // Minus infinity would pass unnoticed through both the peak and the sum, but not through a
  // square.
  const std::span<const float> row = logits.scores();
  if (!std::isfinite(kernels.dot(row.data(), row.data(), row.size()))) return std::nullopt;
  return Normaliser{.peak = logits.peak(), .log_mass = log_sum(kernels, logits)};
}

float log_sum(const kernels::Kernels& kernels, const SlicedRow& logits) {
  double mass = 0;
  for (std::size_t i = 0; i < logits.slices(); ++i) {
    const std::span<const float> slice = logits.slice(i);
    mass += kernels.exp_sum(slice.data(), slice.size(), logits.peak(), 1, nullptr);
  }
  return static_cast<float>(std::log(mass));
}

float entropy(const kernels::Kernels& kernels, const SlicedRow& logits, Normaliser normaliser) {
  // With the peak taken out first, every term has one sign, and nothing cancels.
  std::array<float, kSliceWidth> shifted{};
  std::array<float, kSliceWidth> weights{};
  double mass = 0;
  double weighted = 0;
  for (std::size_t i = 0; i < logits.slices(); ++i) {
    const std::span<const float> slice = logits.slice(i);
    for (std::size_t j = 0; j < slice.size(); ++j) shifted[j] = slice[j] - normaliser.peak;
    mass += kernels.exp_sum(shifted.data(), slice.size(), 0, 1, weights.data());
    weighted += kernels.dot(weights.data(), shifted.data(), slice.size());
  }
  return static_cast<float>(normaliser.log_mass - weighted / mass);
}

}  // namespace kvfork
