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
};

}  // namespace

constinit const Kernels kAvx512Kernels = make_kernels<Avx512>("avx512", kFusedFamily);

}  // namespace kvfork::kernels
