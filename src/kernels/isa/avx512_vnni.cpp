#include "kernels/generic/table.h"
#include "kernels/isa/avx512.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Avx512Vnni : Avx512Base<Avx512Vnni> {
  static constexpr bool kMultipliesPairs = false;
};

}  // namespace

constinit const Kernels kAvx512VnniKernels = make_kernels<Avx512Vnni>("avx512vnni");

}  // namespace kvfork::kernels
