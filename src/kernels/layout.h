// The layouts that the kernels multiply. Only operands differ between code paths.
//
// Weights   Panels of kLanes output columns. A panel is [depth][kLanes] in float32 or float16, and
//           [depth / 2][kLanes][2] in bfloat16. Zeros pad the depth to whole kOperandDepthSteps.
// Operand   Activations, in tiles of a few rows: [depth / line_depth][rows] Lines.
// Sums      [panel][rows] Lines. So attention's scores are already an operand of the next product.
// Slice     One page's keys and then values, for one layer and head. Both are weights: the keys
//           with a column per token, and the values with a column per dimension.
//
// In int8 the depth is padded to a multiple of kRotationWidth and cut into groups, the last one
// short. A group of a panel is [depth / 4][kLanes][4] bytes, then a Line of each column's scale. A
// group of an operand is a header Line a row (its scale, then the integer that its sums start
// from), then [depth / line_depth][rows] Lines. Such a Line is 64 integers or, on a path that
// splits their signs off, 32 magnitudes and then a byte for each that is all ones if it was
// negative.
//
// A quantised panel is a span for every kSpanWeights of the depth, the last one short. A span is a
// header, then a group for every kGroupWeights. The header has a Span's bytes as [n / 4][kLanes][4]
// and its halves as [n][kLanes], padded to whole Lines. A group of b-bit codes is b Lines, in which
// a column owns a word, as in int8. Its operand has a Line for each group of each row.
#pragma once

#include <cstddef>

#include "base/arithmetic.h"
#include "base/page.h"
#include "tensor/element.h"
#include "tensor/quantised.h"

namespace kvfork::kernels {

inline constexpr std::size_t kLanes = 16;
inline constexpr std::size_t kOperandDepthStep = 2 * kLanes;
// Softmax starts afresh at every multiple of this position, on every schedule.
inline constexpr std::size_t kSegmentTokens = 256;
inline constexpr std::size_t kSegmentPages = kSegmentTokens / kPageTokens;
// A lane of one Line holds the peak of each.
inline constexpr std::size_t kMaxAttentionRows = kLanes;

inline constexpr std::size_t kRotationWidth = 64;
inline constexpr std::size_t kGroupDepth = 256;
static_assert(kGroupDepth % kSpanWeights == 0, "Products are cut at multiples of kGroupDepth.");

// One cache line: kLanes floats, or twice as many bfloat16s.
struct alignas(64) Line {
  float lanes[kLanes];
};

// Where the weight of (k, column) lies among panels of this depth, counted in elements.
constexpr std::size_t panel_index(Element type, std::size_t depth, std::size_t k,
                                  std::size_t column) {
  const std::size_t panel = column / kLanes * depth * kLanes;
  const std::size_t lane = column % kLanes;
  if (type == Element::kBFloat16) return panel + (k / 2 * kLanes + lane) * 2 + k % 2;
  return panel + k * kLanes + lane;
}

// The Lines of one int8 operand row, and of one int8 panel.
constexpr std::size_t int8_row_lines(std::size_t depth, std::size_t line_depth) {
  return round_up(depth, kRotationWidth) / line_depth + ceil_div(depth, kGroupDepth);
}
constexpr std::size_t int8_panel_lines(std::size_t depth) {
  return round_up(depth, kRotationWidth) / 4 + ceil_div(depth, kGroupDepth);
}

// The quads of depths in a quantised group.
inline constexpr std::size_t kGroupSteps = kGroupWeights / 4;

// Each byte of a step's codes is the union of (a Line's byte >> shift & mask), over a group's
// Lines.
struct CodePiece {
  unsigned shift = 0;
  unsigned mask = 0;
};

// The first steps have the low bits of a Line each. The rest follow one another in the top bits.
constexpr CodePiece code_piece(unsigned bits, unsigned step, unsigned line) {
  if (step < bits) return {0, step == line ? (1U << bits) - 1 : 0};
  const unsigned spare = 8 - bits;
  const unsigned earlier = (step - bits) * bits;
  const unsigned mask = ((1U << spare) - 1) << line * spare >> earlier & ((1U << bits) - 1);
  return mask == 0 ? CodePiece() : CodePiece{bits + earlier - line * spare, mask};
}

[[gnu::always_inline]] constexpr std::size_t span_header_lines(const Quantisation& format) {
  return ((format.bytes + 2 * format.halves) * kLanes + sizeof(Line) - 1) / sizeof(Line);
}

constexpr std::size_t quantised_panel_lines(const Quantisation& format, std::size_t depth) {
  return ceil_div(depth, kSpanWeights) * span_header_lines(format) +
         depth / kGroupWeights * format.code_bits;
}

constexpr std::size_t slice_key_bytes(Element type, std::size_t head_dim) {
  return head_dim * kPageTokens * size_of(type);
}

constexpr std::size_t slice_bytes(Element type, std::size_t head_dim) {
  return slice_key_bytes(type, head_dim) + round_up(head_dim, kLanes) * kPageTokens * size_of(type);
}

}  // namespace kvfork::kernels
