// Kernels that fill the rows of activations and operands.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "backend/cuda/kernels/views.h"
#include "tensor/operations.h"

namespace kvfork::cuda {

// Writes a block of a checkpoint's tensor, in the matrix's element type, to its place in it.
struct PlaceWeights {
  const std::byte* block = nullptr;  // [rows, columns]
  std::size_t rows = 0;
  std::size_t columns = 0;
  bool transposed = false;  // If so, a row of the block is one input of many outputs.
  std::size_t first_output = 0;
  std::size_t first_input = 0;
  bool interleaved = false;
  Operand matrix;
};

// The row of a matrix that holds an output. Interleaving makes neighbours of a gate's two factors.
constexpr std::size_t row_of_output(std::size_t output, std::size_t outputs, bool interleaved) {
  return interleaved ? output % (outputs / 2) * 2 + output / (outputs / 2) : output;
}

// out[i] = the `out.width` 32-bit words at sources[i]
struct GatherRows {
  const void* const* sources = nullptr;
  FloatRows out;
};

struct Embed {
  struct Input {
    const float* vector = nullptr;  // Null for a token.
    std::uint32_t token = 0;
    std::uint32_t position = 0;
  };

  const Input* inputs = nullptr;
  Operand tokens;  // If it is empty, the positions are added to what `out` holds.
  float token_scale = 1;
  Operand positions;  // May be empty.
  FloatRows out;
};

// out = norm(in), rounded and padded
struct MakeOperand {
  FloatRows in;
  NormView norm;
  Operand out;
};

// The same columns of every row.
struct FloatColumns {
  FloatRows of;
  std::size_t first = 0;
  std::size_t count = 0;

  constexpr float* operator[](std::size_t row) const { return of[row] + first; }
};

// These two are Extensions::normalise() and combine().
struct NormaliseGroups {
  FloatColumns x;
  NormView norm;
  std::size_t norm_width = 0;
  std::size_t group = 0;
};

struct Combine {
  Combination how = Combination::kCopy;
  FloatColumns x;
  FloatColumns y;
  float factor = 1;
};

void queue(const PlaceWeights& arguments, cudaStream_t stream);
void queue(const GatherRows& arguments, cudaStream_t stream);
void queue(const Embed& arguments, cudaStream_t stream);
void queue(const MakeOperand& arguments, cudaStream_t stream);
void queue(const NormaliseGroups& arguments, cudaStream_t stream);
void queue(const Combine& arguments, cudaStream_t stream);

}  // namespace kvfork::cuda
