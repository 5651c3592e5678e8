// Builds the table of one instruction set. An `Isa` supplies:
//
//   Floats, Words, Halves     vectors of float, uint32 and uint16, kLanes wide or a divisor of that
//   kMaxRows, kAccumulators   the tallest tile, and the registers that its sums may take
//   kPrefetchBytes            how far a lone tile prefetches, summed over its panels
//   fma, broadcast, load_float16
//   kMultipliesPairs          and, if so, to_pairs and dot_pairs
//   dot_quads, store_low_bytes, kMaxInt8Rows, kInt8WeightOffset, kSplitsSigns
//   high_halves               only if masking the odd elements of pairs needs care
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/generic/attention.h"
#include "kernels/generic/attention_state.h"
#include "kernels/generic/formats.h"
#include "kernels/generic/product.h"
#include "kernels/generic/quantise.h"
#include "kernels/generic/rows.h"
#include "kernels/generic/store.h"
#include "kernels/kernels.h"

namespace kvfork::kernels {

template <typename Isa, typename Weights>
std::uint64_t spin(std::size_t rounds) {
  using V = Simd<Isa>;
  // Values that the compiler cannot know, so that it merges no chains.
  Line unknown[2] = {};
  asm volatile("" : "+m"(unknown));
  const auto x = Weights::activation(unknown[0].lanes, 0);
  const auto w = Weights::weights(reinterpret_cast<const std::byte*>(&unknown[1]), 0, 0);
  typename V::Floats sums[Isa::kAccumulators];
#pragma GCC unroll 32
  for (auto& sum : sums) {
    asm volatile("" : "+m"(unknown));
    sum = V::load(unknown[0].lanes);
  }
  for (std::size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (auto& sum : sums) {
      // A product of several intrinsics must depend on the sum, or it would be hoisted.
      if constexpr (Weights::kIsGrouped && !Isa::kSplitsSigns) {
        sum = Weights::accumulate(x, sum, sum);
      } else {
        sum = Weights::accumulate(x, w, sum);
      }
    }
  }
#pragma GCC unroll 32
  for (const auto& sum : sums) {
    V::store(unknown[0].lanes, sum);
    asm volatile("" : "+m"(unknown));
  }
  return rounds * Isa::kAccumulators * V::kWidth * (Weights::kStepDepth / Weights::kTerms);
}

template <typename Isa, typename Arithmetic>
consteval FloatKernels make_float_kernels(void (*multiply)(const ProductBlock&, Element)) {
  return {.line_depth = Arithmetic::Operand::kLineDepth,
          .pack_row = &ProductKernels<Isa>::template pack_row<typename Arithmetic::Operand>,
          .multiply = multiply,
          .store = &store_token<Isa, Arithmetic>,
          .attend = &AttentionKernel<Isa, Arithmetic>::attend};
}

template <typename Isa>
consteval Kernels make_kernels(const char* name) {
  static_assert(Isa::kMaxRows <= kMaxTileRows);
  using Product = ProductKernels<Isa>;
  using Rows = RowKernels<Isa>;
  return {.name = name,
          .max_tile_rows = Isa::kMaxRows,
          .streaming_rows = kMaxTileRows / Isa::kMaxRows * Isa::kMaxRows,
          .float32 = make_float_kernels<Isa, Float32Arithmetic<Isa>>(&Product::multiply_float32),
          .bfloat16 = make_float_kernels<Isa, BFloat16Arithmetic<Isa>>(&Product::multiply_bfloat16),
          .int8 = {.max_tile_rows = Isa::kMaxInt8Rows,
                   .weight_offset = Isa::kInt8WeightOffset,
                   .line_depth = Quantiser<Isa>::kLineDepth,
                   .quantise = &Quantiser<Isa>::quantise,
                   .pack_row = &Quantiser<Isa>::pack_row,
                   .unrotate = &Quantiser<Isa>::unrotate,
                   .multiply = &Product::multiply_int8},
          .finish = &Product::finish,
          .merge = &merge_attention<Isa>,
          .conclude = &conclude_attention<Isa>,
          .norm = &Rows::norm,
          .rotate = &Rows::rotate,
          .exp_sum = &Rows::exp_sum,
          .max = &Rows::max,
          .in_range = &Rows::in_range,
          .dot = &Rows::dot,
          .spin_float32 = &spin<Isa, Float32Weights<Isa>>,
          .spin_bfloat16 = &spin<Isa, typename BFloat16Arithmetic<Isa>::Weights>,
          .spin_int8 = &spin<Isa, Int8Weights<Isa>>};
}

}  // namespace kvfork::kernels
