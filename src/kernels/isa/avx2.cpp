#include <immintrin.h>

#include "kernels/generic/table.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Words = std::uint32_t __attribute__((vector_size(32)));
  using Halves = std::uint16_t __attribute__((vector_size(16)));
  static constexpr std::size_t kMaxRows = 6;
  static constexpr std::size_t kAccumulators = 12;
  // On Zen 3, prefetching any further ahead is slower than leaving it to the hardware.
  static constexpr std::size_t kPrefetchBytes = 2048;
  static constexpr bool kMultipliesPairs = false;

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

  static constexpr std::size_t kMaxInt8Rows = 3;
  static constexpr std::uint8_t kInt8WeightOffset = 0;
  static constexpr bool kSplitsSigns = true;

  // Magnitudes are at most 127, so no 16-bit pair sum can saturate. An exclusive or stands in for
  // vpsignb, which would compete with the multiplications for their two ports. It is in assembly,
  // because GCC 12 reorders the intrinsics until the sums spill.
  static Floats dot_quads(Floats magnitudes, Floats signs, const Floats* w, Floats sum) {
    Floats products;
    asm volatile(
        "vpxor %4, %3, %1\n"
        "vpmaddubsw %1, %2, %1\n"
        "vpmaddwd %5, %1, %1\n"
        "vpaddd %1, %0, %0"
        : "+x"(sum), "=&x"(products)
        : "x"(magnitudes), "x"(signs), "m"(*w), "x"(_mm256_set1_epi16(1)));
    return sum;
  }
  static void store_low_bytes(std::byte* to, Words x) {
    const auto all = __builtin_bit_cast(__m256i, x);
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packs_epi16(halves, halves));
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>("avx2");

}  // namespace kvfork::kernels
