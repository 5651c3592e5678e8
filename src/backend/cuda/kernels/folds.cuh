// Sums and maxima across threads, in an order that the number of threads alone decides. Every
// thread of the warp or block must make the call, and each gets the same result.
#pragma once

#include <algorithm>
#include <cstddef>

#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/ptx.cuh"

namespace kvfork::cuda {

inline constexpr unsigned kWholeWarp = 0xFFFFFFFFU;
inline constexpr int kMaxRowThreads = 512;
// The block's folds use this much, at the start of its shared memory.
inline constexpr std::size_t kFoldBytes = kMaxRowThreads / kWarpLanes * sizeof(double);

// A block for each row. Its size follows the width alone, or a row's sums would follow its batch.
inline Grid row_grid(std::size_t rows, std::size_t width, std::size_t more_shared_bytes = 0) {
  const std::size_t threads = round_up(ceil_div(width, 8), kWarpLanes);
  return {.blocks = rows,
          .threads = static_cast<int>(std::min<std::size_t>(threads, kMaxRowThreads)),
          .shared_bytes = kFoldBytes + more_shared_bytes};
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Across each kLanes neighbouring lanes.
template <typename Fold, int kLanes = kWarpLanes, typename T>
__device__ __forceinline__ T fold_lanes(T value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = Fold()(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

// It is also a barrier.
template <typename Fold, typename T>
__device__ T fold_block(T value) {
  T* of_warps = reinterpret_cast<T*>(ptx::shared_memory());
  value = fold_lanes<Fold>(value);
  if (lane_index() == 0) of_warps[warp_index()] = value;
  __syncthreads();
  value = of_warps[0];
  for (int warp = 1; warp < thread_count() / kWarpLanes; ++warp) {
    value = Fold()(value, of_warps[warp]);
  }
  __syncthreads();
  return value;
}

// After a barrier, one thread runs `compute`, and all get its result.
template <typename Compute>
__device__ auto compute_once(const Compute& compute) {
  auto* shared = reinterpret_cast<decltype(compute())*>(ptx::shared_memory());
  __syncthreads();
  if (thread_index() == 0) *shared = compute();
  __syncthreads();
  const auto result = *shared;
  __syncthreads();
  return result;
}

}  // namespace kvfork::cuda
