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
  static constexpr bool kHasUnsignedWeights = true;

  static Words look_up(const std::uint8_t* table, Words codes) {
    const __m512i entries = _mm512_maskz_broadcast_i32x4(
        0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
    return __builtin_bit_cast(Words, _mm512_shuffle_epi8(entries, integers(codes)));
  }
};

}  // namespace kvfork::kernels
