// The number formats that weights, keys and values are stored in.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kvfork {

// NOLINTBEGIN(readability-identifier-naming): GGUF's own names.
enum class Element : std::uint8_t {
  kFloat32,
  kFloat16,
  kBFloat16,
  // The rest are for weights alone, and come in blocks (tensor/quantised.h).
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ8_0,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kIQ4_NL,
  kIQ4_XS,
  kMXFP4,
};
// NOLINTEND(readability-identifier-naming)

constexpr bool is_quantised(Element element) { return element > Element::kBFloat16; }

// Of a float.
constexpr std::size_t size_of(Element element) { return element == Element::kFloat32 ? 4 : 2; }
// Of any `count` elements that are whole blocks.
std::size_t bytes_of(Element element, std::size_t count);

// Such as "float16" or "Q4_K".
std::string_view name_of(Element element);

// Rounds to nearest even. A NaN stays a NaN.
constexpr std::uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return static_cast<std::uint16_t>(
      (is_nan ? bits | 0x400000U : bits + 0x7FFFU + (bits >> 16 & 1)) >> 16);
}

constexpr float from_bfloat16(std::uint16_t bits) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
}

constexpr float from_float16(std::uint16_t bits) {
  const std::uint32_t sign = static_cast<std::uint32_t>(bits & 0x8000U) << 16;
  const std::uint32_t rest = bits & 0x7FFFU;
  if (rest < 0x400U) {  // Subnormal in 16 bits, normal in 32.
    const float magnitude = static_cast<float>(rest) * 0x1p-24F;
    return sign != 0 ? -magnitude : magnitude;
  }
  const std::uint32_t exponent_shift = rest >= 0x7C00U ? 255 - 31 : 127 - 15;
  return std::bit_cast<float>(sign | ((rest << 13) + (exponent_shift << 23)));
}

// Converts `count` elements. Floats convert to float32 and bfloat16, and blocks to float32.
void convert(const void* from, Element from_type, void* to, Element to_type, std::size_t count);

bool all_finite(const void* data, Element type, std::size_t count);

}  // namespace kvfork
