#pragma once

namespace kvfork::kernels {

// The instructions that the processor has, and that the operating system lets this process use.
// Each implies those that its code path is built on.
struct ProcessorFeatures {
  bool is_intel = false;
  bool avx2 = false;  // With FMA and F16C.
  bool avx_vnni = false;
  bool avx512 = false;  // F, BW, DQ and VL.
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool amx = false;  // For bfloat16 and int8.

  bool neon_dot = false;
  bool neon_bf16 = false;
  bool neon_i8mm = false;
};

// Asks Linux for AMX's registers too. That holds for every thread, and in a forked child.
ProcessorFeatures processor_features();

}  // namespace kvfork::kernels
