#include "backend/cpu/quantised_span.h"

#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/layout.h"

namespace kvfork::cpu {
namespace {

// Calls visit(a place in the panel's span, the bytes of `span` that belong there, their count).
template <typename Byte, typename Own, typename Visit>
void for_header(const Quantisation& format, Byte* lines, std::size_t lane, Own& span, Visit visit) {
  for (std::size_t i = 0; i < format.bytes; i += 4, lines += sizeof(kernels::Line)) {
    visit(lines + lane * 4, &span.bytes[i], 4);
  }
  for (std::size_t i = 0; i < format.halves; ++i, lines += kernels::kLanes * 2) {
    visit(lines + lane * 2, &span.halves[i], 2);
  }
}

// Calls visit(step, line, the mask in each byte, the shift), with constants that the compiler sees.
template <unsigned kBits, typename Visit>
void for_pieces(Visit visit) {
#pragma GCC unroll 64
  for (std::size_t i = 0; i < kernels::kGroupSteps * kBits; ++i) {
    const kernels::CodePiece piece = kernels::code_piece(kBits, i / kBits, i % kBits);
    visit(i / kBits, i % kBits, piece.mask * 0x01010101U, piece.shift);
  }
}

// Calls visit<the codes' bits>(a group's first weight, the offset of the column's first word).
template <typename Visit>
void for_groups(const Quantisation& format, std::size_t lane, std::size_t count, Visit visit) {
  std::size_t offset = kernels::span_header_lines(format) * sizeof(kernels::Line) + lane * 4;
  for (std::size_t first = 0; first < count; first += kGroupWeights) {
    if (format.code_bits == 4) visit.template operator()<4>(first, offset);
    if (format.code_bits == 5) visit.template operator()<5>(first, offset);
    if (format.code_bits == 6) visit.template operator()<6>(first, offset);
    if (format.code_bits == 8) visit.template operator()<8>(first, offset);
    offset += format.code_bits * sizeof(kernels::Line);
  }
}

using Quads = std::array<std::uint32_t, kernels::kGroupSteps>;

}  // namespace

void put_span(const Quantisation& format, const Span& span, std::size_t count, std::byte* lines,
              std::size_t lane) {
  for_header(format, lines, lane, span,
             [](void* place, const void* own, std::size_t size) { std::memcpy(place, own, size); });
  for_groups(format, lane, count, [&]<unsigned kBits>(std::size_t first, std::size_t offset) {
    Quads codes;
    std::memcpy(codes.data(), &span.codes[first], sizeof codes);
    Quads words{};
    for_pieces<kBits>([&](std::size_t step, std::size_t line, std::uint32_t mask, unsigned shift) {
      words[line] |= (codes[step] & mask) << shift;
    });
    for (std::size_t line = 0; line < kBits; ++line) {
      std::memcpy(lines + offset + line * sizeof(kernels::Line), &words[line], 4);
    }
  });
}

Span get_span(const Quantisation& format, const std::byte* lines, std::size_t lane,
              std::size_t count) {
  Span span{};
  for_header(format, lines, lane, span,
             [](const void* place, void* own, std::size_t size) { std::memcpy(own, place, size); });
  for_groups(format, lane, count, [&]<unsigned kBits>(std::size_t first, std::size_t offset) {
    Quads words{};
    for (std::size_t line = 0; line < kBits; ++line) {
      std::memcpy(&words[line], lines + offset + line * sizeof(kernels::Line), 4);
    }
    Quads codes{};
    for_pieces<kBits>([&](std::size_t step, std::size_t line, std::uint32_t mask, unsigned shift) {
      codes[step] |= words[line] >> shift & mask;
    });
    std::memcpy(&span.codes[first], codes.data(), sizeof codes);
  });
  return span;
}

}  // namespace kvfork::cpu
