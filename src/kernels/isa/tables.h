// One table per instruction set. Only dispatch.cpp may touch one, after asking the processor.
#pragma once

#include "kernels/kernels.h"

namespace kvfork::kernels {

extern const Kernels kScalarKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx512VnniKernels;
extern const Kernels kAvx512Bf16Kernels;
extern const Kernels kNeonKernels;
extern const Kernels kNeonDotKernels;
extern const Kernels kNeonBf16Kernels;

}  // namespace kvfork::kernels
