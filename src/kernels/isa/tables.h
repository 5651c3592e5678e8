// One table per instruction set. Only dispatch.cpp may touch one, after asking the processor.
#pragma once

#include "kernels/kernels.h"

namespace kvfork::kernels {

// Those whose every sum is a chain of fused multiply-adds.
inline constexpr const char* kFusedFamily = "fma";

extern const Kernels kScalarKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx512Bf16Kernels;
extern const Kernels kNeonKernels;

// An extension replaces the routines of one number format.
extern const Int8Kernels kAvxVnniKernels;
extern const Int8Kernels kAvx512VnniKernels;
extern const Int8Kernels kAmxInt8Kernels;
extern const Int8Kernels kNeonDotKernels;
extern const FloatKernels kAmxBf16Kernels;
extern const FloatKernels kNeonBf16Kernels;

}  // namespace kvfork::kernels
