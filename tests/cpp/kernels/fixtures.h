// What the kernel tests share: the code paths, seeded inputs, and packing by the book.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "kernels/dispatch.h"

namespace kvfork::kernels {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The greatest relative error of one rounding.
inline constexpr double kFloat32Roundoff = 0x1p-24;
inline constexpr double kBFloat16Roundoff = 0x1p-8;

// Runs each test on every code path that this processor has.
class PathTest : public ::testing::TestWithParam<std::string> {
 public:
  static auto every_path() {
    std::vector<std::string> names;
    for (const Kernels* path : supported()) names.emplace_back(path->name);
    return ::testing::ValuesIn(names);
  }
  static std::string path_name(const ::testing::TestParamInfo<std::string>& info) {
    return info.param;
  }

 protected:
  static const Kernels& path() { return named(GetParam()); }
  static const FloatKernels& in(Element precision) {
    return precision == Element::kFloat32 ? path().float32 : path().bfloat16;
  }

  std::size_t pick(std::size_t least, std::size_t most) {
    return least + random_() % (most - least + 1);
  }
  std::vector<float> uniform(std::size_t count, float least = -1, float most = 1) {
    std::uniform_real_distribution<float> draw(least, most);
    std::vector<float> values(count);
    for (float& value : values) value = draw(random_);
    return values;
  }

 private:
  std::mt19937 random_{1};
};

// Any value that a kernel should overwrite, or leave alone, starts as this.
inline constexpr float kUnwritten = -777;

inline std::vector<Line> unwritten_lines(std::size_t count) {
  Line line;
  std::ranges::fill(line.lanes, kUnwritten);
  return {count, line};
}

// Turns sums, [panels][rows], into [rows][columns].
inline std::vector<float> by_rows(std::span<const Line> sums, std::size_t rows,
                                  std::size_t columns) {
  std::vector<float> out;
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = 0; column < columns; ++column) {
      out.push_back(sums[column / kLanes * rows + row].lanes[column % kLanes]);
    }
  }
  return out;
}

// Unlike floats, these tell +0 from -0.
inline std::vector<std::uint32_t> bits_of(std::span<const float> values) {
  std::vector<std::uint32_t> bits;
  for (const float value : values) bits.push_back(std::bit_cast<std::uint32_t>(value));
  return bits;
}

inline float rounded(float value, Element precision) {
  return precision == Element::kBFloat16 ? from_bfloat16(to_bfloat16(value)) : value;
}

// Stores one element, and returns the value that it now holds.
inline float store(float value, Element type, std::byte* elements, std::size_t index) {
  if (type == Element::kFloat32) {
    std::memcpy(elements + index * sizeof value, &value, sizeof value);
    return value;
  }
  std::uint16_t half = to_bfloat16(value);
  if (type == Element::kFloat16) {
    // Scaling moves the exponent to float16's bias, subnormals included. The rest is cut off.
    const auto bits = std::bit_cast<std::uint32_t>(value * 0x1p-112F);
    half = static_cast<std::uint16_t>((bits >> 16 & 0x8000U) | (bits >> 13 & 0x7FFFU));
  }
  std::memcpy(elements + index * sizeof half, &half, sizeof half);
  return type == Element::kFloat16 ? from_float16(half) : from_bfloat16(half);
}

inline std::size_t operand_lines(const FloatKernels& kernels, std::size_t depth) {
  return round_up(depth, kOperandDepthStep) / kernels.line_depth;
}

}  // namespace kvfork::kernels
