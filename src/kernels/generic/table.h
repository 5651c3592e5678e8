// Builds the table of one instruction set. An `Isa` supplies:
//
//   Floats, Words, Halves     vectors of float, uint32 and uint16, kLanes wide or a divisor of that
//   kMaxRows, kAccumulators   the tallest tile, and the registers that its sums may take
//   kPrefetchBytes            how far a lone tile prefetches, summed over its panels
//   kPrefetchesToFirstLevel   only if that is faster than to the second
//   fma, broadcast, load_float16
//   to_pairs, dot_pairs       only if it multiplies pairs of bfloat16
//   dot_quads, store_low_bytes, kMaxInt8Rows, kInt8WeightOffset, kSplitsSigns
//   look_up, kHasUnsignedWeights                   for quantised weights
//   multiply_bytes, add_halves, sum_halves         only if it has no dot product of bytes
//   high_halves               only if masking the odd elements of pairs needs care
//   Unit                      only if a matrix unit takes the place of dot_pairs and dot_quads
#pragma once

#include "kernels/generic/attention.h"
#include "kernels/generic/attention_state.h"
#include "kernels/generic/epilogues.h"
#include "kernels/generic/formats.h"
#include "kernels/generic/product.h"
#include "kernels/generic/quantise.h"
#include "kernels/generic/quantised_product.h"
#include "kernels/generic/recurrence.h"
#include "kernels/generic/rows.h"
#include "kernels/generic/store.h"
#include "kernels/kernels.h"

namespace kvfork::kernels {

template <typename Weights>
consteval RowBlocking make_blocking() {
  if (Weights::kOnMatrixUnit) return {Weights::kMaxRows, Weights::kMaxRows / 2, 288};
  return {Weights::kMaxRows, 12 / Weights::kMaxRows * Weights::kMaxRows, 128};
}

template <typename Isa, typename Arithmetic>
consteval FloatKernels make_float_kernels(const char* family,
                                          void (*multiply)(const ProductBlock&, Element)) {
  using Attention = AttentionKernel<Isa, Arithmetic>;
  return {.family = family,
          .blocking = make_blocking<typename Arithmetic::Weights>(),
          .attention_rows = Attention::kMaxRows,
          .line_depth = Arithmetic::Operand::kLineDepth,
          .pack_row = &ProductKernels<Isa>::template pack_row<typename Arithmetic::Operand>,
          .multiply = multiply,
          .store = &store_token<Isa, Arithmetic>,
          .attend = &Attention::attend};
}

template <typename Isa>
consteval FloatKernels make_bfloat16_kernels(const char* family) {
  return make_float_kernels<Isa, BFloat16Arithmetic<Isa>>(family,
                                                          &ProductKernels<Isa>::multiply_bfloat16);
}

template <typename Isa>
consteval QuantisedKernels make_quantised_kernels() {
  RowBlocking blocking = {kLanes, kLanes, 128};
  if constexpr (!HasMatrixUnit<Isa>) blocking = make_blocking<Float32Weights<Isa>>();
  return {blocking, &QuantisedProduct<Isa>::pack_row, &QuantisedProduct<Isa>::multiply};
}

template <typename Isa>
consteval Int8Kernels make_int8_kernels() {
  return {.blocking = make_blocking<Int8Weights<Isa>>(),
          .weight_offset = Isa::kInt8WeightOffset,
          .line_depth = Quantiser<Isa>::kLineDepth,
          .quantise = &Quantiser<Isa>::quantise,
          .pack_row = &Quantiser<Isa>::pack_row,
          .unrotate = &Quantiser<Isa>::unrotate,
          .multiply = &ProductKernels<Isa>::multiply_int8,
          .quantised = make_quantised_kernels<Isa>()};
}

template <typename Isa>
consteval Kernels make_kernels(const char* name, const char* family) {
  using Product = ProductKernels<Isa>;
  using Rows = RowKernels<Isa>;
  return {.name = name,
          .float32 =
              make_float_kernels<Isa, Float32Arithmetic<Isa>>(family, &Product::multiply_float32),
          .bfloat16 = make_bfloat16_kernels<Isa>(family),
          .int8 = make_int8_kernels<Isa>(),
          .multiply_widened = &QuantisedProduct<Isa>::multiply_widened,
          .finish = &Epilogues<Isa>::finish,
          .merge = &merge_attention<Isa>,
          .conclude = &conclude_attention<Isa>,
          .norm = &Rows::norm,
          .rotate = &Rows::rotate,
          .exp_sum = &Rows::exp_sum,
          .max = &Rows::max,
          .in_range = &Rows::in_range,
          .dot = &Rows::dot,
          .combine = &Rows::combine,
          .convolve = &convolve<Isa>,
          .scan = &scan<Isa>};
}

}  // namespace kvfork::kernels
