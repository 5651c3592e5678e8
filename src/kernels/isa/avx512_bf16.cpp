#include "kernels/generic/table.h"
#include "kernels/isa/avx512_vnni.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

// AMD's path since Zen 4; Intel's cores take another.
struct Avx512Bf16 : Avx512VnniBase<Avx512Bf16> {
  static constexpr bool kPrefetchesToFirstLevel = true;

  // Pairs of bfloat16 travel in the lanes of a Floats, as bits.
  static Floats to_pairs(Floats first, Floats second) {
    return __builtin_bit_cast(Floats, _mm512_cvtne2ps_pbh(second, first));
  }
  static Floats dot_pairs(Floats a, Floats b, Floats sum) {
    return _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
  }
};

}  // namespace

constinit const Kernels kAvx512Bf16Kernels = make_kernels<Avx512Bf16>("avx512bf16", kFusedFamily);

}  // namespace kvfork::kernels
