// The block formats of GGUF. In all of them a weight is scale * integer + offset, exactly.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tensor/element.h"

namespace kvfork {

// The weights that share a scale and an offset; half as many where codes have 6 bits.
inline constexpr std::size_t kGroupWeights = 32;
// Those of the longest block.
inline constexpr std::size_t kSpanWeights = 256;
inline constexpr std::size_t kSpanGroups = kSpanWeights / kGroupWeights;

// Where group g of a Span has its scale, and its offset if it has one.
enum class Scaling : std::uint8_t {
  kHalves,       // halves[g], and halves[8 + g]
  kMultipliers,  // halves[0] * bytes[g], and -halves[1] * bytes[8 + g]
  kExponents,    // 2^(bytes[g] - 128), where the byte is unsigned; zero where that is subnormal
};

struct Quantisation {
  std::string_view name;
  std::size_t block_weights;
  std::size_t block_bytes;
  Scaling scaling;
  bool has_offsets;
  unsigned code_bits;
  // The integer is the code less `zero`; or, if there is a table, its entry less `zero`.
  unsigned integer_bits;
  int zero;
  const std::uint8_t* table;
  // How many of a Span's it uses.
  std::size_t halves;
  std::size_t bytes;
};

const Quantisation& quantisation_of(Element element);

// Up to kSpanWeights neighbours of a row, in one arrangement for every format.
struct Span {
  std::array<std::uint8_t, kSpanWeights> codes;
  std::array<std::uint16_t, 2 * kSpanGroups> halves;  // float16
  std::array<std::int8_t, 2 * kSpanGroups> bytes;
};

// `count` weights are whole blocks.
Span decode_span(Element element, const std::byte* blocks, std::size_t count);
void dequantise(Element element, const Span& span, std::size_t count, float* out);
bool has_finite_weights(Element element, const std::byte* blocks, std::size_t count);

}  // namespace kvfork
