// The part of the CUDA C++ language that the kernels use, for a host compiler.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstring>

#include "stand_in/thread.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,google-explicit-*)
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline

// The bound must be found from the kernel's address alone. GCC can put a number of no-ops before a
// function's entry, which the launch then counts; Clang cannot take that number from a template.
#ifdef __clang__
#define __launch_bounds__(...)
#else
#define __launch_bounds__(...) KVFORK_MARK_THREADS(__VA_ARGS__, 0)
#define KVFORK_MARK_THREADS(threads, ...)                                                \
  __attribute__((patchable_function_entry((threads) * kvfork::stand_in::kNoOpsPerThread, \
                                          (threads) * kvfork::stand_in::kNoOpsPerThread)))
#endif

namespace kvfork::stand_in {
inline constexpr int kNoOpsPerThread = 4;  // So that a stray no-op of padding is rounded away.
}

struct uint3 {
  unsigned x, y, z;
};
struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned vx = 1, unsigned vy = 1, unsigned vz = 1) : x(vx), y(vy), z(vz) {}
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

// One thread of one kernel runs at a time, in the whole process.
inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

inline void __syncthreads(kvfork::stand_in::Site site = kvfork::stand_in::Site::current()) {
  kvfork::stand_in::barrier(false, site);
}

inline int __syncthreads_or(int predicate,
                            kvfork::stand_in::Site site = kvfork::stand_in::Site::current()) {
  return kvfork::stand_in::barrier(predicate != 0, site) ? 1 : 0;
}

template <typename T>
  requires(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8))
T __shfl_sync(unsigned mask, T value, int source_lane,
              kvfork::stand_in::Site site = kvfork::stand_in::Site::current()) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  return std::bit_cast<T>(static_cast<Bits>(
      kvfork::stand_in::shuffle(mask, std::bit_cast<Bits>(value), source_lane, site)));
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask,
                  kvfork::stand_in::Site site = kvfork::stand_in::Site::current()) {
  return __shfl_sync(mask, value, kvfork::stand_in::lane() ^ lane_mask, site);
}

// Floats are left out on purpose: their sum would depend on the order of the threads.
template <std::integral T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,google-explicit-*)
