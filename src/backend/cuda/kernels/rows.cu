#include "backend/cuda/kernels/norm.cuh"
#include "backend/cuda/kernels/numbers.cuh"
#include "backend/cuda/kernels/rows.h"

namespace kvfork::cuda {
namespace {

template <typename Bits>
__device__ void copy_element(const void* from, std::size_t index, void* to, std::size_t at) {
  static_cast<Bits*>(to)[at] = static_cast<const Bits*>(from)[index];
}

__global__ void place_weights(const PlaceWeights a) {
  const std::size_t index = flat_index();
  if (index >= a.rows * a.columns) return;
  const std::size_t row = index / a.columns;
  const std::size_t column = index % a.columns;
  const std::size_t output = a.first_output + (a.transposed ? column : row);
  const std::size_t input = a.first_input + (a.transposed ? row : column);
  const std::size_t at =
      row_of_output(output, a.matrix.rows, a.interleaved) * a.matrix.depth + input;
  if (a.matrix.element == Element::kFloat32) {
    copy_element<std::uint32_t>(a.block, index, a.matrix.data, at);
  } else {
    copy_element<std::uint16_t>(a.block, index, a.matrix.data, at);
  }
}

__global__ void gather_rows(const GatherRows a) {
  for (std::size_t i = threadIdx.x; i < a.out.width; i += blockDim.x) {
    copy_element<std::uint32_t>(a.sources[block_index()], i, a.out[block_index()], i);
  }
}

__device__ float look_up(const Operand& table, std::size_t row, std::size_t column) {
  return read_element(table.data, table.element, row * table.depth + column);
}

__global__ void embed(const Embed a) {
  const Embed::Input input = a.inputs[block_index()];
  for (std::size_t i = threadIdx.x; i < a.out.width; i += blockDim.x) {
    float value = input.vector != nullptr ? input.vector[i] : look_up(a.tokens, input.token, i);
    if (a.positions.data != nullptr) value += look_up(a.positions, input.position, i);
    a.out[block_index()][i] = value;
  }
}

__global__ void __launch_bounds__(kMaxRowThreads) make_operand(const MakeOperand a) {
  const Normalised<WholeBlock> row(a.in[block_index()], a.in.width, a.norm);
  for (std::size_t i = threadIdx.x; i < a.out.depth; i += blockDim.x) {
    write_element(a.out.data, a.out.element, block_index() * a.out.depth + i,
                  i < a.in.width ? row[i] : 0);
  }
}

}  // namespace

void queue(const PlaceWeights& arguments, cudaStream_t stream) {
  launch(place_weights, flat_grid(arguments.rows * arguments.columns), stream, arguments);
}

void queue(const GatherRows& arguments, cudaStream_t stream) {
  launch(gather_rows, row_grid(arguments.out.rows, arguments.out.width), stream, arguments);
}

void queue(const Embed& arguments, cudaStream_t stream) {
  launch(embed, row_grid(arguments.out.rows, arguments.out.width), stream, arguments);
}

void queue(const MakeOperand& arguments, cudaStream_t stream) {
  launch(make_operand, row_grid(arguments.in.rows, arguments.in.width), stream, arguments);
}

}  // namespace kvfork::cuda
