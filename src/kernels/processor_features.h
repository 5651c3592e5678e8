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

// With `wants_amx`, asks Linux for its registers. That holds for good, for every thread and forked
// child, and their signal stacks must then have room for them.
ProcessorFeatures processor_features(bool wants_amx = true);

}  // namespace kvfork::kernels
