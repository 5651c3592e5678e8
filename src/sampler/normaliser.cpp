#include "sampler/normaliser.h"

#include <array>
#include <cmath>
#include <limits>

namespace kvfork {
namespace {

float mass_of(const kernels::Kernels& kernels, const SlicedRow& logits, std::size_t slice) {
  const std::span<const float> values = logits.slice(slice);
  return kernels.exp_sum(values.data(), values.size(), logits.peak(), 1, nullptr);
}

// Minus infinity would pass unnoticed through both the peak and the sum, but not through a square.
bool has_finite_squares(const kernels::Kernels& kernels, std::span<const float> values) {
  return std::isfinite(kernels.dot(values.data(), values.data(), values.size()));
}

}  // namespace

std::optional<Normaliser> normalise(const kernels::Kernels& kernels, const SlicedRow& logits,
                                    std::vector<float>& slice_masses) {
  const auto checked_mass_of = [&](std::size_t slice) {
    return has_finite_squares(kernels, logits.slice(slice))
               ? mass_of(kernels, logits, slice)
               : std::numeric_limits<float>::quiet_NaN();
  };
  logits.map(checked_mass_of, slice_masses);
  const double mass = total_of(slice_masses);
  if (std::isnan(mass)) return std::nullopt;
  return Normaliser{.peak = logits.peak(), .log_mass = static_cast<float>(std::log(mass))};
}

float log_sum(const kernels::Kernels& kernels, const SlicedRow& logits) {
  double mass = 0;
  for (std::size_t i = 0; i < logits.slices(); ++i) mass += mass_of(kernels, logits, i);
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
