#include "kernels/generic/table.h"
#include "kernels/isa/avx512.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Avx512Vnni : Avx512Base<Avx512Vnni> {
  static constexpr std::size_t kMaxInt8Rows = 12;
  static constexpr std::uint8_t kInt8WeightOffset = 128;

  static Floats dot_quads(Floats x, Floats w, Floats sum) {
    // In assembly, because GCC 12 copies every accumulator around the intrinsic.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    return sum;
  }
};

}  // namespace

constinit const Int8Kernels kAvx512VnniKernels = make_int8_kernels<Avx512Vnni>();

}  // namespace kvfork::kernels
