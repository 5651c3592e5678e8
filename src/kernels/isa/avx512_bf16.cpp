#include "kernels/generic/table.h"
#include "kernels/isa/avx512.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

// Pairs of bfloat16 travel in the lanes of a Floats, as bits.
struct Avx512Bf16 : Avx512Base<Avx512Bf16> {
  static Floats to_pairs(Floats first, Floats second) {
    return __builtin_bit_cast(Floats, _mm512_cvtne2ps_pbh(second, first));
  }
  static Floats dot_pairs(Floats a, Floats b, Floats sum) {
    return _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
  }
};

}  // namespace

constinit const FloatKernels kAvx512Bf16Kernels = make_bfloat16_kernels<Avx512Bf16>(kFusedFamily);

}  // namespace kvfork::kernels
