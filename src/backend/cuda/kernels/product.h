#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "backend/cuda/kernels/views.h"
#include "backend/operands.h"

namespace kvfork::cuda {

// out[i, j] = output(input's row i times weights' row j, plus bias[j])
struct Multiply {
  Operand input;    // In float32, or bfloat16.
  Operand weights;  // bfloat16 if the input is. For a gate, the two parts' rows alternate.
  const float* bias = nullptr;
  Output output = Output::kPlain;
  float scale = 1;  // These two are `output`'s.
  float limit = 0;
  FloatRows out;
};

// Each sum is one chain in depth order, whichever tile the number of rows and multiprocessors
// picks.
void queue(const Multiply& product, std::size_t multiprocessors, cudaStream_t stream);

}  // namespace kvfork::cuda
