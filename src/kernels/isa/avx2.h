#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace kvfork::kernels {

// `Path` is a type private to the file that includes this, which keeps each file's copy its own.
template <typename Path>
struct Avx2Base {  // NOLINT(bugprone-crtp-constructor-accessibility): it is never made.
  using Floats = float __attribute__((vector_size(32)));
  using Words = std::uint32_t __attribute__((vector_size(32)));
  using Halves = std::uint16_t __attribute__((vector_size(16)));
  static constexpr std::size_t kMaxRows = 6;
  static constexpr std::size_t kAccumulators = 12;
  // On Zen 3, prefetching any further ahead is slower than leaving it to the hardware.
  static constexpr std::size_t kPrefetchBytes = 2048;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Floats broadcast(const float* x) { return _mm256_set1_ps(*x); }
  static Floats load_float16(const std::byte* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
  // The tallest tile has no register for the mask. Unless it is read anew each time, the compiler
  // keeps it in one and spills sums instead.
  static Words high_halves(Words pairs) {
    constexpr std::uint32_t kHigh = 0xFFFF0000U;
    static const volatile Words mask = {kHigh, kHigh, kHigh, kHigh, kHigh, kHigh, kHigh, kHigh};
    return pairs & mask;
  }
  static void store_low_bytes(std::byte* to, Words x) {
    const auto all = __builtin_bit_cast(__m256i, x);
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packs_epi16(halves, halves));
  }

  static constexpr bool kHasUnsignedWeights = true;

  static Words look_up(const std::uint8_t* table, Words codes) {
    const __m256i entries =
        _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
    return __builtin_bit_cast(Words,
                              _mm256_shuffle_epi8(entries, __builtin_bit_cast(__m256i, codes)));
  }
};

}  // namespace kvfork::kernels
