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
  const float* given = a.tokens.data != nullptr ? input.vector : a.out[block_index()];
  for (std::size_t i = threadIdx.x; i < a.out.width; i += blockDim.x) {
    float value = given != nullptr ? given[i] : look_up(a.tokens, input.token, i) * a.token_scale;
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

// A block for each group of each row.
__global__ void __launch_bounds__(kMaxRowThreads) normalise_groups(const NormaliseGroups a) {
  const std::size_t groups = a.x.count / a.group;
  const std::size_t first = block_index() % groups * a.group;
  NormView norm = a.norm;
  norm.weight += first % a.norm_width;
  if (norm.bias != nullptr) norm.bias += first % a.norm_width;
  float* group = a.x[block_index() / groups] + first;
  const Normalised<WholeBlock> normalised(group, a.group, norm);
  for (std::size_t i = threadIdx.x; i < a.group; i += blockDim.x) group[i] = normalised[i];
}

__global__ void combine(const Combine a) {
  const std::size_t row = flat_index() / a.x.count;
  const std::size_t column = flat_index() % a.x.count;
  if (row >= a.x.of.rows) return;
  float& x = a.x[row][column];
  const float y = a.y[row][column % a.y.count] * a.factor;
  if (a.how == Combination::kCopy) x = y;
  if (a.how == Combination::kAdd) x += y;
  if (a.how == Combination::kMultiply) x *= y;
  if (a.how == Combination::kSigmoidGate) x *= sigmoid(y);
  if (a.how == Combination::kSiluGate) x *= y * sigmoid(y);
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

void queue(const NormaliseGroups& arguments, cudaStream_t stream) {
  const std::size_t groups = arguments.x.of.rows * (arguments.x.count / arguments.group);
  launch(normalise_groups, row_grid(groups, arguments.group), stream, arguments);
}

void queue(const Combine& arguments, cudaStream_t stream) {
  launch(combine, flat_grid(arguments.x.of.rows * arguments.x.count), stream, arguments);
}

}  // namespace kvfork::cuda
