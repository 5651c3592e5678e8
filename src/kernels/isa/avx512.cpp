#include "kernels/isa/avx512.h"
#include "kernels/generic/table.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Avx512 : Avx512Base<Avx512> {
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

  // In assembly, because GCC 12 reorders the intrinsics until the sums spill.
  static Floats multiply_bytes(Floats w, Floats x) {
    Floats pairs;
    asm volatile("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(w), "v"(x));
    return pairs;
  }
  static Floats add_halves(Floats sum, Floats pairs) {
    asm volatile("vpaddw %1, %0, %0" : "+v"(sum) : "v"(pairs));
    return sum;
  }
  static Floats sum_halves(Floats sum, std::int16_t factor) {
    return __builtin_bit_cast(
        Floats, _mm512_madd_epi16(__builtin_bit_cast(__m512i, sum), _mm512_set1_epi16(factor)));
  }
};

}  // namespace

constinit const Kernels kAvx512Kernels = make_kernels<Avx512>("avx512", kFusedFamily);

}  // namespace kvfork::kernels
