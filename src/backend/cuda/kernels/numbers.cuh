// The stored number formats, as types.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "backend/cuda/kernels/ptx.cuh"
#include "tensor/element.h"

namespace kvfork::cuda {

enum class BFloat16 : std::uint16_t {};
enum class Float16 : std::uint16_t {};

inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ float widen(BFloat16 value) {
  return from_bfloat16(static_cast<std::uint16_t>(value));
}
__device__ __forceinline__ float widen(Float16 value) {
  return ptx::widen_float16(static_cast<std::uint16_t>(value));
}

__device__ __forceinline__ float read_element(const std::byte* array, Element element,
                                              std::size_t index) {
  if (element == Element::kFloat32) return reinterpret_cast<const float*>(array)[index];
  if (element == Element::kFloat16) return widen(reinterpret_cast<const Float16*>(array)[index]);
  return widen(reinterpret_cast<const BFloat16*>(array)[index]);
}

// `element` is float32 or bfloat16.
__device__ __forceinline__ void write_element(std::byte* array, Element element, std::size_t index,
                                              float value) {
  if (element == Element::kFloat32) {
    reinterpret_cast<float*>(array)[index] = value;
  } else {
    reinterpret_cast<BFloat16*>(array)[index] = BFloat16{to_bfloat16(value)};
  }
}

__device__ __forceinline__ float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// Whether it is finite, and stays so when it is rounded.
__device__ __forceinline__ bool is_in_range(float value) { return std::fabs(value) < 0x1p127F; }

}  // namespace kvfork::cuda
