#include "kernels/isa/neon.h"
#include "kernels/generic/table.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Neon : NeonBase<Neon> {};

}  // namespace

constinit const Kernels kNeonKernels = make_kernels<Neon>("neon", kFusedFamily);

}  // namespace kvfork::kernels
