#pragma once

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>

namespace kvfork::kernels {

// `Path` is a type private to the file that includes this, which keeps each file's copy its own.
template <typename Path>
struct NeonBase {
  using Floats = float __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  using Halves = std::uint16_t __attribute__((vector_size(8)));
  // Of the 32 registers, a panel's weights take four, and each row takes four for its sums and one
  // for its activation. A sixth row would spill.
  static constexpr std::size_t kMaxRows = 5;
  static constexpr std::size_t kAccumulators = 20;
  static constexpr std::size_t kPrefetchBytes = 8192;

  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static Floats broadcast(const float* x) { return vdupq_n_f32(*x); }
  static Floats load_float16(const std::byte* from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(reinterpret_cast<const std::uint8_t*>(from))));
  }
  static void store_low_bytes(std::byte* to, Words x) {
    const uint16x4_t halves = vmovn_u32(x);
    const uint8x8_t bytes = vmovn_u16(vcombine_u16(halves, halves));
    __builtin_memcpy(to, &bytes, 4);
  }

  static constexpr std::size_t kMaxInt8Rows = 5;
  static constexpr std::uint8_t kInt8WeightOffset = 0;
  static constexpr bool kSplitsSigns = false;
  static constexpr bool kHasUnsignedWeights = false;

  static Words look_up(const std::uint8_t* table, Words codes) {
    return vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table), vreinterpretq_u8_u32(codes)));
  }

  // In assembly, because GCC 12 copies every accumulator around the intrinsics.
  static Floats dot_quads(Floats x, Floats w, Floats sum) {
#ifdef __ARM_FEATURE_DOTPROD
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(w), "w"(x));
#else
    // No activation is -128, so the sum of two products fits in 16 bits.
    Floats low;
    Floats high;
    asm("smull %1.8h, %3.8b, %4.8b\n"
        "smull2 %2.8h, %3.16b, %4.16b\n"
        "addp %1.8h, %1.8h, %2.8h\n"
        "sadalp %0.4s, %1.8h"
        : "+w"(sum), "=&w"(low), "=&w"(high)
        : "w"(w), "w"(x));
#endif
    return sum;
  }
};

}  // namespace kvfork::kernels
