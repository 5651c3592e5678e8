// A block of a product with quantised weights: packing, and the sweep of spans and tiles.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/generic/formats.h"
#include "kernels/generic/quantised_codes.h"
#include "kernels/generic/quantised_tile.h"
#include "kernels/generic/simd.h"
#include "kernels/generic/tile.h"
#include "kernels/kernels.h"

namespace kvfork::kernels {

template <typename Isa>
class QuantisedProduct {
 public:
  static void pack_row(const float* row, std::size_t depth, Line* out, std::size_t rows) {
    for (std::size_t k = 0; k < depth; k += kGroupWeights, out += rows) pack_group(row + k, *out);
  }

  static void multiply(const ProductBlock& block, const Quantisation& format) {
    with_bits(format, [&]<unsigned kCodeBits, unsigned kBits>() {
      multiply_integers<kCodeBits, kBits>(block, format);
    });
  }

  static void multiply_widened(const ProductBlock& block, const Quantisation& format) {
    with_bits(format, [&]<unsigned kCodeBits, unsigned kBits>() {
      multiply_floats(block, format, QuantisedCodes<Isa, kCodeBits, kBits>(format));
    });
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;

  // One span of a few neighbouring panels.
  struct Strip {
    const Line* span;
    const Line* codes;
    const Line* next;  // The span to come.
    std::size_t panel_lines;
    std::size_t panels;
    std::size_t depth;  // Before it.
    std::size_t groups;
    Line* sums;

    const std::byte* header(std::size_t panel) const {
      return reinterpret_cast<const std::byte*>(span + panel * panel_lines);
    }
  };

  static void pack_group(const float* x, Line& out) {
    constexpr std::size_t kVectors = kGroupWeights / V::kWidth;
    Floats peaks{};
    Floats faults{};
    for (std::size_t v = 0; v < kVectors; ++v) {
      const Floats values = V::load(x + v * V::kWidth);
      peaks = V::max(peaks, V::max(values, -values));
      faults += values * 0.0F;
    }
    const float peak = V::max_lanes(peaks);
    const Floats to_integer = V::splat(peak > 1e-30F ? 127 / peak : 0);
    const Floats shifter = V::splat(0x1.8p23F);  // Adding it leaves the integer in the low bits.
    // The first two integers of each quad meet in one 16-bit lane, and the last two in another.
    const Words place = (V::lane_numbers() & 2) * 8;
    Words halves[2] = {};
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      const Words integers =
          V::bits(Isa::fma(V::load(x + v * V::kWidth), to_integer, shifter)) - V::bits(shifter);
      Isa::store_low_bytes(reinterpret_cast<std::byte*>(&out) + v * V::kWidth, integers);
      halves[2 * v / kVectors] += integers << place;
    }

    const std::uint32_t first = V::sum_words(halves[0]);
    const std::uint32_t second = V::sum_words(halves[1]);
    const std::uint32_t starts[] = {start_of(first + second, 16, SumsInHalves<Isa>),
                                    start_of(first, 32, SumsInHalves<Isa>),
                                    start_of(second, 32, SumsInHalves<Isa>),
                                    start_of(first + second, 128, /*in_halves=*/false)};
    const float scale = peak / 127 + V::sum_lanes(faults);
    out.lanes[kGroupScale] = scale;
    const auto negated_sum = static_cast<std::int32_t>(start_of(first + second, 1, false));
    out.lanes[kGroupTotal] = scale * static_cast<float>(-negated_sum);
    __builtin_memcpy(out.lanes + kStartOf5Bits, starts, sizeof starts);
  }

  // `sums` is one lane's sum plus 2^16 times the other's.
  static std::uint32_t start_of(std::uint32_t sums, std::uint32_t centre, bool in_halves) {
    const auto low = static_cast<std::uint32_t>(static_cast<std::int16_t>(sums));
    const auto high = static_cast<std::uint32_t>(static_cast<std::int16_t>((sums - low) >> 16));
    return in_halves ? (-centre * low & 0xFFFF) | -centre * high << 16 : -centre * (low + high);
  }

  // Each span comes from memory once, and meets every tile while it is in cache.
  [[gnu::always_inline]] static void for_strips(const ProductBlock& block,
                                                const Quantisation& format, std::size_t width,
                                                auto visit) {
    const std::size_t header = span_header_lines(format);
    const std::size_t span_lines = header + kSpanGroups * format.code_bits;
    const std::size_t panel_lines = block.panel_bytes / sizeof(Line);
    for (std::size_t panel = 0; panel < block.panels; panel += width) {
      const Line* const first = reinterpret_cast<const Line*>(block.weights) + panel * panel_lines;
      const std::size_t panels = block.panels - panel < width ? block.panels - panel : width;
      const Line* following = first + panels * panel_lines;
      if (panel + panels == block.panels && block.next != nullptr) {
        following = reinterpret_cast<const Line*>(block.next);
      }
      Line* const sums = block.sums + panel * block.rows;
      if (!block.resume) __builtin_memset(sums, 0, panels * block.rows * sizeof(Line));
      const Line* span = first;
      for (std::size_t k = 0; k < block.depth; k += kSpanWeights, span += span_lines) {
        const bool is_last = block.depth - k <= kSpanWeights;
        visit(Strip{.span = span,
                    .codes = span + header,
                    .next = is_last ? following : span + span_lines,
                    .panel_lines = panel_lines,
                    .panels = panels,
                    .depth = k,
                    .groups = is_last ? (block.depth - k) / kGroupWeights : kSpanGroups,
                    .sums = sums});
      }
    }
  }

  // Calls visit(the tile's operand, its first row, its rows).
  [[gnu::always_inline]] static void for_tiles(const ProductBlock& block, auto visit) {
    const Line* operand = block.operand;
    for (std::size_t row = 0; row < block.rows; row += block.tile_rows) {
      visit(operand, row, block.rows - row < block.tile_rows ? block.rows - row : block.tile_rows);
      operand += block.tile_stride;
    }
  }

  template <unsigned kCodeBits, unsigned kBits>
  static void multiply_integers(const ProductBlock& block, const Quantisation& format) {
    using Codes = QuantisedCodes<Isa, kCodeBits, kBits>;
    using Kernel = QuantisedTile<Isa, kBits>;
    constexpr std::size_t kWidest = 4;
    constexpr std::size_t kExpandedLines = kSpanGroups * kGroupSteps;
    const Codes codes(format);
    SpanScales scales[kWidest];
    Line expanded[kWidest * kExpandedLines];
    const std::size_t tiles = (block.rows + block.tile_rows - 1) / block.tile_rows;
    const std::size_t width = tiles == 1 || HasMatrixUnit<Isa> ? kWidest : 2;
    // A span's header is at most a Line for each group. The tiles share the prefetching.
    const std::size_t ahead_lines = (kCodeBits + tiles) / tiles;

    for_strips(block, format, width, [&](const Strip& strip) {
      for (std::size_t panel = 0; panel < strip.panels; ++panel) {
        Codes::read_scales(format, strip.header(panel), Codes::kCentre, scales[panel]);
        if (block.rows == 1) continue;
        codes.template expand<Kernel::kIsSigned>(strip.codes + panel * strip.panel_lines,
                                                 strip.groups, expanded + panel * kExpandedLines);
      }
      SpanTile tile = {.groups = strip.groups,
                       .weights = block.rows == 1 ? strip.codes : expanded,
                       .panels = strip.panels,
                       .panel_lines = block.rows == 1 ? strip.panel_lines : kExpandedLines,
                       .scales = scales,
                       .sums_rows = block.rows,
                       .ahead = strip.next,
                       .ahead_lines = ahead_lines,
                       .ahead_apart = strip.panel_lines};
      for_tiles(block, [&](const Line* operand, std::size_t row, std::size_t rows) {
        tile.operand = operand + strip.depth / kGroupWeights * rows;
        tile.sums = strip.sums + row;
        if (block.rows == 1) return Kernel::run_one(tile, codes);
        Kernel::run(tile, rows);
        tile.ahead += kSpanGroups * ahead_lines;
        if (tile.ahead >= strip.next + kSpanGroups * (kCodeBits + 1)) tile.ahead_lines = 0;
      });
    });
  }

  // The reference arithmetic. It leaves prefetching to the processor.
  static void multiply_floats(const ProductBlock& block, const Quantisation& format,
                              const auto& codes) {
    using Kernel = TileKernel<Isa, Float32Weights<Isa>>;
    constexpr std::size_t kWidest = 2;
    Line widened[kWidest][kSpanWeights];
    const auto* const weights = reinterpret_cast<const std::byte*>(widened);
    for_strips(block, format, kWidest, [&](const Strip& strip) {
      for (std::size_t panel = 0; panel < strip.panels; ++panel) {
        codes.widen(format, strip.header(panel), strip.codes + panel * strip.panel_lines,
                    strip.groups, widened[panel]);
      }
      for_tiles(block, [&](const Line* operand, std::size_t row, std::size_t rows) {
        Kernel::run({.operand = operand + strip.depth / kLanes * rows,
                     .operand_rows = rows,
                     .pieces = &weights,
                     .piece_count = 1,
                     .piece_depth = strip.groups * kGroupWeights,
                     .offset = 0,
                     .panel_bytes = sizeof widened[0],
                     .sums = strip.sums + row,
                     .sums_rows = block.rows,
                     .resume = true,
                     .ahead = {.pieces = &weights, .offset = 0, .step_bytes = 0}},
                    rows, strip.panels);
      });
    });
  }
};

}  // namespace kvfork::kernels
