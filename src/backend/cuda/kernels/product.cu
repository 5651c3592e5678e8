#include <algorithm>
#include <cmath>

#include "backend/cuda/kernels/product.h"
#include "backend/cuda/kernels/tile.cuh"

namespace kvfork::cuda {
namespace {

// A block is kWarpsDown x kWarpsAcross warps, each with kDown x kAcross fragments. It goes down the
// depth kSlabBytes of each input row at a time, with kStages - 1 slabs on their way.
struct LargeTile {
  static constexpr int kWarpsDown = 2, kWarpsAcross = 4, kDown = 4, kAcross = 4;
  static constexpr int kSlabBytes = 64, kStages = 4;
};
struct MediumTile {
  static constexpr int kWarpsDown = 2, kWarpsAcross = 2, kDown = 2, kAcross = 4;
  static constexpr int kSlabBytes = 128, kStages = 4;
};
// Few rows wait for memory. No sum may be split, so the blocks are narrow and look far ahead.
struct SmallTile {
  static constexpr int kWarpsDown = 1, kWarpsAcross = 2, kDown = 1, kAcross = 1;
  static constexpr int kSlabBytes = 128, kStages = 8;
};

template <typename Tile, typename Input, typename Weight>
struct Block : Tile {
  static constexpr int kThreads = Tile::kWarpsDown * Tile::kWarpsAcross * kWarpLanes;
  static constexpr int kWarpRows = Tile::kDown * kFragmentRows;
  static constexpr int kWarpColumns = Tile::kAcross * kFragmentColumns;
  static constexpr int kRows = Tile::kWarpsDown * kWarpRows;
  static constexpr int kColumns = Tile::kWarpsAcross * kWarpColumns;
  static constexpr int kDepth = Tile::kSlabBytes / sizeof(Input);
  static_assert(kDepthStep % kDepth == 0 && kDepth % kStepDepth<Input> == 0);

  using Inputs = SharedRows<Input, kDepth>;
  using Weights = SharedRows<Weight, kDepth>;
  using Sums = SharedRows<float, kColumns>;  // At the end, in place of the slabs.
  static constexpr std::size_t kInputBytes = kRows * Inputs::kRowBytes;
  static constexpr std::size_t kStageBytes = kInputBytes + kColumns * Weights::kRowBytes;

  static Grid grid(const Multiply& product) {
    return {
        .blocks = ceil_div(product.input.rows, kRows) * ceil_div(product.weights.rows, kColumns),
        .threads = kThreads,
        .shared_bytes = std::max(Tile::kStages * kStageBytes, kRows * Sums::kRowBytes)};
  }

  __device__ static std::byte* stage(int slab) {
    return ptx::shared_memory() + slab % Tile::kStages * kStageBytes;
  }
  __device__ static Inputs inputs(int slab) { return {reinterpret_cast<Input*>(stage(slab))}; }
  __device__ static Weights weights(int slab) {
    return {reinterpret_cast<Weight*>(stage(slab) + kInputBytes)};
  }
};

struct Corner {
  std::size_t row;
  std::size_t column;
};

// Blocks go down a band of rows before they go across, so that those which run together find each
// other's operands in the second-level cache.
__device__ Corner corner_of_block(const Multiply& product, std::size_t rows, std::size_t columns) {
  constexpr std::size_t kBand = 8;
  const std::size_t band_blocks = kBand * ceil_div(product.weights.rows, columns);
  const std::size_t top = block_index() / band_blocks * kBand;
  const std::size_t left = ceil_div(product.input.rows, rows) - top;
  const std::size_t height = left < kBand ? left : kBand;
  const std::size_t within = block_index() % band_blocks;
  return {(top + within % height) * rows, within / height * columns};
}

template <int kThreads, typename T, int kDepth>
__device__ __forceinline__ void fill_slab(SharedRows<T, kDepth> shared, int rows,
                                          const Operand& operand, std::size_t first, int slab) {
  const T* corner =
      reinterpret_cast<const T*>(operand.data) + first * operand.depth + slab * kDepth;
  shared.template fill<kThreads>(rows, operand.data, [&](int row, int column) {
    return first + row < operand.rows ? corner + row * operand.depth + column : nullptr;
  });
}

// For a gated output, `x` is the gate. ReLU keeps a NaN.
__device__ __forceinline__ float activate(const Multiply& product, float x) {
  switch (product.output) {
    case Output::kCapped:
      return std::tanh(x * product.scale / product.limit) * product.limit;
    case Output::kGeluErf:
      return x * 0.5F * (1 + std::erf(x * 0.70710678F));
    case Output::kGeluTanh:
    case Output::kGeGlu:
      return x * sigmoid(1.5957691216F * (x + 0.044715F * x * x * x));
    case Output::kRelu:
      return x < 0 ? 0 : x;
    case Output::kReluSquared:
      return x < 0 ? 0 : x * x;
    case Output::kSwiGlu:
      return x * sigmoid(x);
    default:
      return x * product.scale;
  }
}

// The sums of an even column and the next.
__device__ __forceinline__ void write_pair(const Multiply& product, std::size_t row,
                                           std::size_t column, float first, float second) {
  const std::size_t columns = product.weights.rows;
  if (row >= product.input.rows || column >= columns) return;
  const bool has_second = column + 1 < columns;
  if (product.bias != nullptr) {
    first += product.bias[column];
    if (has_second) second += product.bias[column + 1];
  }
  float* out = product.out[row];
  first = activate(product, first);
  if (is_gated(product.output)) {
    out[column / 2] = first * second;
    return;
  }
  const bool adds = product.output == Output::kResidual;
  out[column] = adds ? out[column] + first : first;
  if (!has_second) return;
  second = activate(product, second);
  out[column + 1] = adds ? out[column + 1] + second : second;
}

template <typename Tile, typename Input, typename Weight>
__global__ void __launch_bounds__((Block<Tile, Input, Weight>::kThreads), 1)
    multiply(const Multiply product) {
  using B = Block<Tile, Input, Weight>;
  const Corner corner = corner_of_block(product, B::kRows, B::kColumns);
  const int slabs = static_cast<int>(product.input.depth / B::kDepth);
  // Past the end the group is empty, which keeps the count of pending groups steady.
  const auto request = [&](int slab) {
    if (slab < slabs) {
      fill_slab<B::kThreads>(B::inputs(slab), B::kRows, product.input, corner.row, slab);
      fill_slab<B::kThreads>(B::weights(slab), B::kColumns, product.weights, corner.column, slab);
    }
    ptx::commit_copies();
  };

  const int top = warp_index() / B::kWarpsAcross * B::kWarpRows;
  const int left = warp_index() % B::kWarpsAcross * B::kWarpColumns;
  float sums[B::kDown][B::kAcross][4] = {};
  for (int slab = 0; slab < B::kStages - 1; ++slab) request(slab);
  for (int slab = 0; slab < slabs; ++slab) {
    ptx::wait_for_copies<B::kStages - 2>();
    __syncthreads();  // This slab is whole, and every warp has left the one before.
    request(slab + B::kStages - 1);
#pragma unroll 2
    for (int k = 0; k < B::kDepth; k += kStepDepth<Input>) {
      multiply_rows(sums, B::inputs(slab).from(top, k), B::weights(slab).from(left, k));
    }
  }

  // By way of shared memory, a warp writes along one row, and the activation is compiled once.
  const typename B::Sums done = {reinterpret_cast<float*>(ptx::shared_memory())};
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 2 * B::kDown; ++i) {
#pragma unroll
    for (int j = 0; j < B::kAcross; ++j) {
      store_pair(done[top + 8 * i + lane_row()] + left + kFragmentColumns * j + lane_column(),
                 &sums[i / 2][j][i % 2 * 2]);
    }
  }
  __syncthreads();
#pragma unroll 1
  for (int at = 2 * thread_index(); at < B::kRows * B::kColumns; at += 2 * B::kThreads) {
    const int row = at / B::kColumns;
    const int column = at % B::kColumns;
    const auto pair = load_floats<2>(done[row] + column);
    write_pair(product, corner.row + row, corner.column + column, pair.at[0], pair.at[1]);
  }
}

// The largest tile that the rows need and that leaves no more than half of the card idle.
template <typename Input, typename Weight>
void queue_as(const Multiply& product, std::size_t multiprocessors, cudaStream_t stream) {
  using Large = Block<LargeTile, Input, Weight>;
  using Medium = Block<MediumTile, Input, Weight>;
  using Small = Block<SmallTile, Input, Weight>;
  const std::size_t rows = product.input.rows;
  if (rows > Medium::kRows && 2 * Large::grid(product).blocks >= multiprocessors) {
    launch(multiply<LargeTile, Input, Weight>, Large::grid(product), stream, product);
  } else if (rows > Small::kRows && 2 * Medium::grid(product).blocks >= multiprocessors) {
    launch(multiply<MediumTile, Input, Weight>, Medium::grid(product), stream, product);
  } else {
    launch(multiply<SmallTile, Input, Weight>, Small::grid(product), stream, product);
  }
}

}  // namespace

void queue(const Multiply& product, std::size_t multiprocessors, cudaStream_t stream) {
  if (product.input.element == Element::kBFloat16) {
    queue_as<BFloat16, BFloat16>(product, multiprocessors, stream);
  } else if (product.weights.element == Element::kBFloat16) {
    queue_as<float, BFloat16>(product, multiprocessors, stream);
  } else if (product.weights.element == Element::kFloat16) {
    queue_as<float, Float16>(product, multiprocessors, stream);
  } else {
    queue_as<float, float>(product, multiprocessors, stream);
  }
}

}  // namespace kvfork::cuda
