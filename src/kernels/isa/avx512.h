#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace kvfork::kernels {

// `Path` is a type private to the file that includes this, which keeps each file's copy its own.
template <typename Path>
struct Avx512Base {  // NOLINT(bugprone-crtp-constructor-accessibility): it is never made.
  using Floats = float __attribute__((vector_size(64)));
  using Words = std::uint32_t __attribute__((vector_size(64)));
  using Halves = std::uint16_t __attribute__((vector_size(32)));
  static constexpr std::size_t kMaxRows = 12;
  static constexpr std::size_t kAccumulators = 24;
  static constexpr std::size_t kPrefetchBytes = 8192;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Floats broadcast(const float* x) { return _mm512_set1_ps(*x); }
  static Floats load_float16(const std::byte* from) {
    return _mm512_maskz_cvtph_ps(0xFFFF,
                                 _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }
  static void store_low_bytes(std::byte* to, Words x) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm512_maskz_cvtepi32_epi8(0xFFFF, integers(x)));
  }

  template <typename Vector>
  static __m512i integers(Vector x) {
    return __builtin_bit_cast(__m512i, x);
  }

  static constexpr bool kSplitsSigns = false;
#ifdef __AVX512VNNI__
  static constexpr std::size_t kMaxInt8Rows = 12;
  static constexpr std::uint8_t kInt8WeightOffset = 128;

  static Floats dot_quads(Floats x, Floats w, Floats sum) {
    // In assembly, because GCC 12 copies every accumulator around the intrinsic.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    return sum;
  }
#else
  static constexpr std::size_t kMaxInt8Rows = 10;
  static constexpr std::uint8_t kInt8WeightOffset = 0;

  // The weights take the activations' signs, so that no 16-bit pair sum can saturate.
  static Floats dot_quads(Floats x, Floats w, Floats sum) {
    const __m512i signed_w = _mm512_mask_sub_epi8(integers(w), _mm512_movepi8_mask(integers(x)),
                                                  _mm512_setzero_si512(), integers(w));
    const __m512i pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(integers(x)), signed_w);
    const auto quads = __builtin_bit_cast(Words, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
    return __builtin_bit_cast(Floats, __builtin_bit_cast(Words, sum) + quads);
  }
#endif
};

}  // namespace kvfork::kernels
