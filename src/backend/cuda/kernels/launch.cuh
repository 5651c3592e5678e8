#pragma once

#include <algorithm>
#include <cstddef>

#include "backend/cuda/runtime.h"
#include "base/arithmetic.h"

namespace kvfork::cuda {

inline constexpr int kWarpLanes = 32;

struct Grid {
  std::size_t blocks = 0;
  int threads = 0;
  std::size_t shared_bytes = 0;
};

// Queues a kernel, unless the grid is empty. Grids and blocks have one dimension.
template <typename Arguments>
void launch(void (*kernel)(Arguments), Grid grid, cudaStream_t stream, const Arguments& arguments) {
  if (grid.blocks == 0) return;
  if (constexpr std::size_t kWithoutAsking = 48 << 10; grid.shared_bytes > kWithoutAsking) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(grid.shared_bytes)),
          "give a kernel its shared memory");
  }
  cudaLaunchConfig_t config{};
  // The runtime refuses what is too large, but not what has wrapped round.
  config.gridDim = dim3(static_cast<unsigned>(std::min<std::size_t>(grid.blocks, ~0U)));
  config.blockDim = dim3(static_cast<unsigned>(grid.threads));
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments), "start a kernel");
}

// A thread for each of `count` items.
inline Grid flat_grid(std::size_t count) {
  constexpr int kThreads = 256;
  return {.blocks = ceil_div(count, kThreads), .threads = kThreads};
}

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int thread_count() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int lane_index() { return thread_index() % kWarpLanes; }
__device__ __forceinline__ int warp_index() { return thread_index() / kWarpLanes; }
__device__ __forceinline__ std::size_t block_index() { return blockIdx.x; }
__device__ __forceinline__ std::size_t flat_index() {
  return block_index() * blockDim.x + threadIdx.x;
}

}  // namespace kvfork::cuda
