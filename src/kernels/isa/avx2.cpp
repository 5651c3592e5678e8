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
  static constexpr bool kMultipliesPairs = false;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Floats broadcast(const float* x) { return _mm256_set1_ps(*x); }
  static Floats load_float16(const std::byte* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }

  static constexpr std::size_t kMaxInt8Rows = 4;
  static constexpr std::uint8_t kInt8WeightOffset = 0;

  // The weights take the activations' signs, so that no 16-bit pair sum can saturate.
  static Floats dot_quads(Floats x, Floats w, Floats sum) {
    const __m256i quad = _mm256_castps_si256(x);
    const __m256i pairs =
        _mm256_maddubs_epi16(_mm256_abs_epi8(quad), _mm256_sign_epi8(_mm256_castps_si256(w), quad));
    const auto quads = __builtin_bit_cast(Words, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    return __builtin_bit_cast(Floats, __builtin_bit_cast(Words, sum) + quads);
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
