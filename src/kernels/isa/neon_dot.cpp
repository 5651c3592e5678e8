#include "kernels/generic/table.h"
#include "kernels/isa/neon.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct NeonDot : NeonBase<NeonDot> {};

}  // namespace

constinit const Int8Kernels kNeonDotKernels = make_int8_kernels<NeonDot>();

}  // namespace kvfork::kernels
