#include "kernels/generic/table.h"
#include "kernels/isa/neon.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

// Pairs of bfloat16 travel in the lanes of a Floats, as bits.
struct NeonBf16 : NeonBase<NeonBf16> {
  static Floats to_pairs(Floats first, Floats second) {
    return vreinterpretq_f32_bf16(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(first), second));
  }
  // BFDOT adds the two products first, rounds to odd, and always flushes denormals. Adding a zero
  // is exact under those rules too, so a masked slot still has no effect.
  static Floats dot_pairs(Floats a, Floats b, Floats sum) {
    return vbfdotq_f32(sum, vreinterpretq_bf16_f32(b), vreinterpretq_bf16_f32(a));
  }
};

}  // namespace

constinit const FloatKernels kNeonBf16Kernels = make_bfloat16_kernels<NeonBf16>("bfdot");

}  // namespace kvfork::kernels
