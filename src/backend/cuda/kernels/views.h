// What kernels are told of memory on the card. None of these owns anything.
#pragma once

#include <cstddef>

#include "tensor/element.h"

namespace kvfork::cuda {

// Rows of products' operands are padded with zeros to a multiple of this.
inline constexpr std::size_t kDepthStep = 64;

// [rows, depth]: a matrix's weights, a row for each output; or a product's rounded input.
struct Operand {
  std::byte* data = nullptr;
  Element element = Element::kFloat32;
  std::size_t rows = 0;
  std::size_t depth = 0;

  constexpr std::size_t row_bytes() const { return depth * size_of(element); }
};

struct FloatRows {
  float* data = nullptr;
  std::size_t rows = 0;
  std::size_t width = 0;

  constexpr float* operator[](std::size_t row) const { return data + row * width; }
};

// No norm if `weight` is null; else an RMS norm if `bias` is.
struct NormView {
  const float* weight = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
};

}  // namespace kvfork::cuda
