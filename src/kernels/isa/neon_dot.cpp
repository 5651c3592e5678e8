#include "kernels/generic/table.h"
#include "kernels/isa/neon.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct NeonDot : NeonBase<NeonDot> {
  static constexpr bool kMultipliesPairs = false;
};

}  // namespace

constinit const Kernels kNeonDotKernels = make_kernels<NeonDot>("neondot");

}  // namespace kvfork::kernels
