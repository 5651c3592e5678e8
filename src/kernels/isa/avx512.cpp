#include "kernels/isa/avx512.h"

#include "kernels/generic/table.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Avx512 : Avx512Base<Avx512> {
  static constexpr bool kMultipliesPairs = false;
};

}  // namespace

constinit const Kernels kAvx512Kernels = make_kernels<Avx512>("avx512");

}  // namespace kvfork::kernels
