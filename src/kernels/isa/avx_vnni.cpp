#include "kernels/generic/table.h"
#include "kernels/isa/avx2.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct AvxVnni : Avx2Base<AvxVnni> {
  static constexpr std::size_t kMaxInt8Rows = 6;
  static constexpr std::uint8_t kInt8WeightOffset = 128;
  static constexpr bool kSplitsSigns = false;

  // In assembly, because GCC 12 copies every accumulator around the intrinsic. Without the prefix,
  // the assembler would choose AVX-512's encoding.
  static Floats dot_quads(Floats x, Floats w, Floats sum) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(w), "x"(x));
    return sum;
  }
};

}  // namespace

constinit const Int8Kernels kAvxVnniKernels = make_int8_kernels<AvxVnni>();

}  // namespace kvfork::kernels
