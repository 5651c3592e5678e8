// The operations by their definitions, in double precision. Each result comes with a bound on how
// far a float32 computation may stray from it, in whatever order that takes its sums.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <span>
#include <vector>

#include "backend/formats.h"
#include "tensor/element.h"

namespace kvfork::testing::reference {

struct Estimate {
  double value = 0;
  double error = 0;
};
using Estimates = std::vector<Estimate>;

// Each allows for one rounding to float32.
Estimate operator+(Estimate a, Estimate b);
Estimate operator*(Estimate a, Estimate b);

Estimates exactly(std::span<const float> numbers);
// The error vanishes, unless it leaves the direction of the rounding in doubt.
Estimates rounded(Estimates numbers, Element element);

// A sum of products, whose inputs have been through as_input().
Estimate dot(std::span<const Estimate> x, std::span<const Estimate> y, Arithmetic arithmetic);
Estimates as_input(Estimates numbers, Arithmetic arithmetic);

// GELU, or for kSwiGlu the SiLU of its gate.
Estimate activate(Output output, Estimate x);

// An RMS norm if `bias` is empty, else a layer norm.
struct NormWeights {
  std::vector<float> weight;
  std::vector<float> bias;
  float epsilon = 0;
};
Estimates normalise(std::span<const float> x, const NormWeights& norm);

// RoPE, which pairs each number of the first half with one of the second.
Estimates rotate(const Estimates& head, std::size_t position, std::span<const float> frequencies);

struct KeyValue {
  std::span<const Estimate> key;
  std::span<const Estimate> value;
};
// The query, the keys and the values have been rounded to `element`. The weights will be.
Estimates attend(const Estimates& query, std::span<const KeyValue> seen, float scale,
                 Element element);

::testing::AssertionResult matches(std::span<const float> actual,
                                   std::span<const Estimate> expected);

}  // namespace kvfork::testing::reference
