// A warp's products of tiles in shared memory. Sums lie as the tensor cores keep them, whatever the
// number format: of a 16x8 fragment, a lane has columns lane_column() and the next, in row
// lane_row() ([0] and [1]) and eight rows below it ([2] and [3]).
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backend/cuda/kernels/folds.cuh"
#include "backend/cuda/kernels/numbers.cuh"

namespace kvfork::cuda {

inline constexpr int kFragmentRows = 16;
inline constexpr int kFragmentColumns = 8;
// The lanes that share a row of a fragment.
inline constexpr int kRowLanes = 4;

__device__ __forceinline__ int lane_row() { return lane_index() / kRowLanes; }
__device__ __forceinline__ int lane_column() { return lane_index() % kRowLanes * 2; }

// The elements in one asynchronous copy.
template <typename T>
inline constexpr int kVector = 16 / sizeof(T);

// Rows of kWidth elements. An odd number of vectors lies between their starts, so that eight rows
// never meet in a bank.
template <typename T, int kWidth>
struct SharedRows {
  static constexpr int kStride = kWidth + kVector<T>;
  static constexpr std::size_t kRowBytes = kStride * sizeof(T);

  T* first;

  __device__ T* operator[](int row) const { return first + row * kStride; }
  __device__ SharedRows from(int row, int column = 0) const { return {(*this)[row] + column}; }

  // The whole block starts to copy `rows` rows. locate(row, column) gives a vector's address, or
  // null for zeros, in which case the copy is given `anywhere`, some global address.
  template <int kThreads, typename Locate>
  __device__ __forceinline__ void fill(int rows, const void* anywhere, const Locate& locate) const {
    constexpr int kRowVectors = kWidth / kVector<T>;
    for (int vector = thread_index(); vector < rows * kRowVectors; vector += kThreads) {
      const int row = vector / kRowVectors;
      const int column = vector % kRowVectors * kVector<T>;
      const void* source = locate(row, column);
      ptx::copy_async((*this)[row] + column, source != nullptr ? source : anywhere,
                      source == nullptr);
    }
  }
};

// How far down the rows one multiply_rows() goes.
template <typename T>
inline constexpr int kStepDepth = std::is_same_v<T, BFloat16> ? 32 : 4;

// sums[i, j] += a's row i times b's row j.
template <int kDown, int kAcross, int kWidth>
__device__ __forceinline__ void multiply_rows(float (&sums)[kDown][kAcross][4],
                                              SharedRows<BFloat16, kWidth> a,
                                              SharedRows<BFloat16, kWidth> b) {
  const int lane = lane_index();
  std::uint32_t right[kAcross][4];
#pragma unroll
  for (int j = 0; j < kAcross; ++j) {
    ptx::load_matrices(right[j], b[kFragmentColumns * j + lane % 8] + lane / 8 * 8);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      std::uint32_t left[4];
      ptx::load_matrices(left, a[kFragmentRows * i + lane % 16] + 16 * half + lane / 16 * 8);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        ptx::multiply_add(sums[i][j], left, right[j][2 * half], right[j][2 * half + 1]);
      }
    }
  }
}

// kCount neighbours, in one load.
template <typename T, int kCount>
struct alignas(kCount * sizeof(T)) Vector {
  T at[kCount];
};

template <int kCount, typename T>
__device__ __forceinline__ Vector<float, kCount> load_floats(const T* from) {
  const auto stored = *reinterpret_cast<const Vector<T, kCount>*>(from);
  Vector<float, kCount> floats;
#pragma unroll
  for (int i = 0; i < kCount; ++i) floats.at[i] = widen(stored.at[i]);
  return floats;
}

__device__ __forceinline__ void store_pair(float* to, const float* pair) {
  *reinterpret_cast<Vector<float, 2>*>(to) = {{pair[0], pair[1]}};
}

template <int kDown, int kAcross, int kWidth, typename Right>
__device__ __forceinline__ void multiply_rows(float (&sums)[kDown][kAcross][4],
                                              SharedRows<float, kWidth> a,
                                              SharedRows<Right, kWidth> b) {
  constexpr int kDepth = kStepDepth<float>;
  Vector<float, kDepth> right[2 * kAcross];
#pragma unroll
  for (int j = 0; j < 2 * kAcross; ++j) {
    right[j] = load_floats<kDepth>(b[j / 2 * kFragmentColumns + lane_column() + j % 2]);
  }
#pragma unroll
  for (int i = 0; i < 2 * kDown; ++i) {
    const auto left = load_floats<kDepth>(a[8 * i + lane_row()]);
#pragma unroll
    for (int j = 0; j < 2 * kAcross; ++j) {
      float& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
#pragma unroll
      for (int k = 0; k < kDepth; ++k) sum = std::fma(left.at[k], right[j].at[k], sum);
    }
  }
}

// sums[i, j] += row i of the 16x32 `weights` times column j of `values`, for j below `columns`.
template <int kWidth>
__device__ __forceinline__ void weigh_rows(float (&sums)[kWidth / kFragmentColumns][4],
                                           const float (&weights)[4][4],
                                           SharedRows<BFloat16, kWidth> values, int columns) {
  // Two fragments of sums, rounded, are one left operand.
  std::uint32_t left[2][4];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float* pair = &weights[i / 2][i % 2 * 2];
    left[i / 4][i % 4] = to_bfloat16(pair[0]) | std::uint32_t{to_bfloat16(pair[1])} << 16;
  }
#pragma unroll
  for (int j = 0; j < kWidth / kFragmentColumns; ++j) {
    if (j * kFragmentColumns >= columns) continue;
    std::uint32_t right[4];
    ptx::load_matrices_transposed(right, values[lane_index()] + j * kFragmentColumns);
    ptx::multiply_add(sums[j], left[0], right[0], right[1]);
    ptx::multiply_add(sums[j], left[1], right[2], right[3]);
  }
}

template <int kWidth>
__device__ __forceinline__ void weigh_rows(float (&sums)[kWidth / kFragmentColumns][4],
                                           const float (&weights)[4][4],
                                           SharedRows<float, kWidth> values, int columns) {
#pragma unroll
  for (int fragment = 0; fragment < 4; ++fragment) {
#pragma unroll 1
    for (int k = 0; k < kFragmentColumns; ++k) {
      const float (&own)[4] = weights[fragment];
      const int holder = lane_row() * kRowLanes + k / 2;
      const float upper = __shfl_sync(kWholeWarp, k % 2 == 0 ? own[0] : own[1], holder);
      const float lower = __shfl_sync(kWholeWarp, k % 2 == 0 ? own[2] : own[3], holder);
      const float* row = values[fragment * kFragmentColumns + k] + lane_column();
#pragma unroll
      for (int j = 0; j < kWidth / kFragmentColumns; ++j) {
        if (j * kFragmentColumns >= columns) continue;
        const auto pair = load_floats<2>(row + j * kFragmentColumns);
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          sums[j][e] = std::fma(e < 2 ? upper : lower, pair.at[e % 2], sums[j][e]);
        }
      }
    }
  }
}

}  // namespace kvfork::cuda
