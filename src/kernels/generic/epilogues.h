// From a product's sums to its outputs.
#pragma once

#include <cstddef>
#include <utility>

#include "kernels/generic/simd.h"
#include "kernels/kernels.h"

namespace kvfork::kernels {

template <typename Isa>
class Epilogues {
 public:
  static void finish(const FinishBlock& block) {
    constexpr std::size_t kCount = static_cast<std::size_t>(Output::kClampedSwiGlu) + 1;
    dispatch(block, std::make_index_sequence<kCount>());
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;

  template <std::size_t... kIndex>
  static void dispatch(const FinishBlock& block, std::index_sequence<kIndex...> /*outputs*/) {
    using Finish = void (*)(const FinishBlock&);
    static constexpr Finish kFinishes[] = {&finish_as<static_cast<Output>(kIndex)>...};
    kFinishes[static_cast<std::size_t>(block.epilogue)](block);
  }

  static Floats gelu_tanh(Floats x) {
    constexpr float kTwiceRootTwoOverPi = 1.5957691216F;
    return V::gate(x, Isa::fma(x * x * 0.044715F, x, x) * kTwiceRootTwoOverPi);
  }

  // With erfc from Abramowitz and Stegun 7.1.26, which is within 1.5e-7.
  static Floats gelu_erf(Floats x) {
    const Floats z = V::max(x, -x) * 0.70710678F;
    const Floats t = 1.0F / Isa::fma(z, V::splat(0.3275911F), V::splat(1));
    Floats p = Isa::fma(t, V::splat(1.061405429F), V::splat(-1.453152027F));
    p = Isa::fma(t, p, V::splat(1.421413741F));
    p = Isa::fma(t, p, V::splat(-0.284496736F));
    p = Isa::fma(t, p, V::splat(0.254829592F));
    const Floats tail = p * t * V::exp(-z * z) * 0.5F;
    return x * (x < 0.0F ? tail : 1.0F - tail);
  }

  // These two keep a NaN.
  static Floats relu(Floats x) { return V::max(Floats{}, x); }
  static Floats at_most(Floats x, float limit) { return x > limit ? V::splat(limit) : x; }

  static Floats clamped_swiglu(Floats gate, Floats up, float limit) {
    gate = at_most(gate, limit);
    return V::gate(gate, gate * 1.702F) * (1.0F - at_most(-at_most(up, limit), limit));
  }

  template <Output kOutput>
  static void finish_as(const FinishBlock& arguments) {
    using enum Output;
    const FinishBlock block = arguments;  // The stores below cannot alias a copy.
    constexpr std::size_t kInputs = is_gated(kOutput) ? 2 : 1;
    const std::size_t columns = block.panels / kInputs * kLanes;
    for (std::size_t row = 0; row < block.rows; ++row) {
      float* out = block.out + row * block.out_stride;
      // Adding minus zero changes no bit.
      const Floats row_bias = V::splat(block.row_bias != nullptr ? block.row_bias[row] : -0.0F);
      for (std::size_t column = 0; column < columns; column += V::kWidth) {
        const auto input = [&](std::size_t which) {
          const std::size_t panel = column / kLanes * kInputs + which;
          const std::size_t lane = column % kLanes;
          const Floats sum = V::load(block.sums[panel * block.rows + row].lanes + lane);
          return block.bias != nullptr ? sum + V::load(block.bias + panel * kLanes + lane) : sum;
        };
        __builtin_prefetch(out + 2 * block.out_stride + column, 1);
        Floats x = input(0);
        if constexpr (kOutput == kPlain || kOutput == kCapped) x = (x + row_bias) * block.scale;
        if constexpr (kOutput == kResidual) x = x * block.scale + V::load(out + column);
        if constexpr (kOutput == kCapped) x = V::tanh(x / block.limit) * block.limit;
        if constexpr (kOutput == kGeluTanh) x = gelu_tanh(x);
        if constexpr (kOutput == kGeluErf) x = gelu_erf(x);
        if constexpr (kOutput == kRelu) x = relu(x);
        if constexpr (kOutput == kReluSquared) x = relu(x) * relu(x);
        if constexpr (kOutput == kSwiGlu) x = V::gate(x, x) * input(1);
        if constexpr (kOutput == kGeGlu) x = gelu_tanh(x) * input(1);
        if constexpr (kOutput == kClampedSwiGlu) x = clamped_swiglu(x, input(1), block.limit);
        V::store(out + column, x);
      }
    }
  }
};

}  // namespace kvfork::kernels
