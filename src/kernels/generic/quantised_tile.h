// A tile of 8-bit rows times one span of a few quantised panels.
//
// Each group's integer sums are exact. The offsets' share, and then the scaled sums, form each
// output's chain. So neither the tile's shape nor the instructions can change its bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "kernels/generic/formats.h"
#include "kernels/generic/matrix_unit.h"
#include "kernels/generic/quantised_codes.h"
#include "kernels/generic/simd.h"
#include "kernels/layout.h"

namespace kvfork::kernels {

// The words of an operand's Line, after its integers. On x86, the weights are unsigned, and a sum
// starts from what makes up for their centre.
inline constexpr std::size_t kGroupScale = kGroupWeights / 4;
inline constexpr std::size_t kGroupTotal = kGroupScale + 1;  // The scale times the integers' sum.
inline constexpr std::size_t kStartOf5Bits = kGroupTotal + 1;
inline constexpr std::size_t kStartsOf6Bits = kStartOf5Bits + 1;  // For each half of the group.
inline constexpr std::size_t kStartOf8Bits = kStartsOf6Bits + 2;

struct SpanTile {
  const Line* operand;  // [groups][rows]
  std::size_t groups;
  const Line* weights;
  std::size_t panels;
  std::size_t panel_lines;
  const SpanScales* scales;  // [panels]
  Line* sums;
  std::size_t sums_rows;
  // Each group of a panel prefetches this many Lines, where panels are `ahead_apart` apart.
  const Line* ahead;
  std::size_t ahead_lines;
  std::size_t ahead_apart;
};

// Whether it adds products of bytes in 16-bit lanes, for want of a dot product.
template <typename Isa>
concept SumsInHalves = requires { &Isa::multiply_bytes; };

template <typename Isa, unsigned kBits>
class QuantisedTile {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Codes = QuantisedCodes<Isa, kBits, kBits>;
  static constexpr std::size_t kParts = V::kParts;
  static constexpr std::size_t kRunSteps = kGroupSteps / Codes::kScalesAGroup;

 public:
  // Whether run() takes its weights centred.
  static constexpr bool kIsSigned = HasMatrixUnit<Isa> || !Isa::kHasUnsignedWeights;

  // The weights are expanded.
  static void run(const SpanTile& tile, std::size_t rows) {
    if constexpr (HasMatrixUnit<Isa>) {
      multiply_on_unit(tile, rows);
    } else {
      [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
        using Multiply = void (*)(const SpanTile&, Expanded);
        static constexpr Multiply kByRows[] = {&multiply<kIndex + 1, Expanded>...};
        kByRows[rows - 1](tile, {});
      }(std::make_index_sequence<Isa::kMaxRows>());
    }
  }

  // A lone row uses each weight once, so it unpacks them in registers.
  template <typename Packed>
  static void run_one(const SpanTile& tile, Packed codes) {
    multiply<1>(tile, codes);
  }

 private:
  struct Expanded {
    static constexpr std::size_t kGroupLines = kGroupSteps;

    template <std::size_t kStep>
    Words integers(const Line* group, std::size_t part) const {
      return V::bits(V::load(group[kStep].lanes + part * V::kWidth));
    }
    static Words centred(Words integers) { return integers; }
  };

  [[gnu::always_inline]] static void prefetch(const SpanTile& tile, std::size_t group,
                                              std::size_t panel, std::size_t lines) {
    const Line* const first = tile.ahead + panel * tile.ahead_apart + group * lines;
    for (std::size_t line = 0; line < lines; ++line) V::prefetch(first + line);
  }

  // Panels that go together share each broadcast, without which loads would set the pace.
  template <std::size_t kRows>
  static constexpr std::size_t panels_together() {
    // Nibbles that take turns need a second set of sums.
    if constexpr (kRows == 1 || (SumsInHalves<Isa> && kBits == 8)) {
      return 1;
    } else {
      return 2 * kRows * kParts <= Isa::kAccumulators ? 2 : 1;
    }
  }

  template <std::size_t kRows, typename Source>
  [[gnu::noinline]] static void multiply(const SpanTile& arguments, const Source source) {
    const SpanTile tile = arguments;  // The stores below cannot alias a copy.
    constexpr std::size_t kPanels = panels_together<kRows>();
    for (std::size_t group = 0; group < tile.groups; ++group) {
      std::size_t panel = 0;
      for (; panel + kPanels <= tile.panels; panel += kPanels) {
        multiply_group<kRows, kPanels>(tile, source, group, panel);
      }
      if (kPanels > 1 && panel < tile.panels) multiply_group<kRows, 1>(tile, source, group, panel);
    }
  }

  template <std::size_t kRows, std::size_t kPanels, typename Source>
  [[gnu::always_inline]] static void multiply_group(const SpanTile& tile, const Source& source,
                                                    std::size_t group, std::size_t first) {
    const Line* x = tile.operand + group * kRows;
    asm("" : "+r"(x));  // Or the compiler spills every broadcast, to save loading it again.
    const Line* const weights =
        tile.weights + first * tile.panel_lines + group * Source::kGroupLines;
    constexpr bool kIsAlone = !std::is_same_v<Source, Expanded>;  // Its count is then known.
    for (std::size_t panel = first; panel < first + kPanels; ++panel) {
      prefetch(tile, group, panel, kIsAlone ? Source::kGroupLines + 1 : tile.ahead_lines);
    }
    Codes::template for_steps<Codes::kScalesAGroup>([&]<std::size_t kRun>() {
      Floats sums[kRows][kPanels * kParts];
      sum_run<kRun>(sums, x, [&]<std::size_t kStep>(std::size_t v) {
        const Words integers =
            source.template integers<kStep>(weights + v / kParts * tile.panel_lines, v % kParts);
        return Isa::kHasUnsignedWeights ? integers : Source::centred(integers);
      });
#pragma GCC unroll 2
      for (std::size_t panel = 0; panel < kPanels; ++panel) {
        add_scaled<kRows>(
            [&](std::size_t row, std::size_t part) { return sums[row][panel * kParts + part]; }, x,
            tile.scales[first + panel], group * Codes::kScalesAGroup + kRun,
            tile.sums + (first + panel) * tile.sums_rows);
      }
    });
  }

  // The 32-bit sums of the products that share one scale.
  template <std::size_t kRun, std::size_t kRows, std::size_t kVectors>
  [[gnu::always_inline]] static void sum_run(Floats (&sums)[kRows][kVectors], const Line* x,
                                             auto weights) {
    constexpr std::size_t kFirst = kRun * kRunSteps;
    const auto start = [&](std::size_t row) {
      if constexpr (kBits == 4 || !Isa::kHasUnsignedWeights) return Floats{};
      if constexpr (kBits == 6) return Isa::broadcast(x[row].lanes + kStartsOf6Bits + kRun);
      return Isa::broadcast(x[row].lanes + (kBits == 5 ? kStartOf5Bits : kStartOf8Bits));
    };
    if constexpr (!SumsInHalves<Isa> || kBits == 5 || kBits == 6) {
      for_sums(sums, [&](Floats& sum, std::size_t row, std::size_t) { sum = start(row); });
      accumulate<kFirst, /*kIsStarted=*/true>(sums, x, weights);
    } else if constexpr (kBits == 4) {
      accumulate<kFirst, /*kIsStarted=*/false>(sums, x, weights);
    } else {  // Whole bytes would overflow, so their nibbles take turns.
      Words total[kRows][kVectors];
      Codes::template for_steps<2>([&]<std::size_t kNibble>() {
        const auto nibbles = [&]<std::size_t kStep>(std::size_t v) {
          return weights.template operator()<kStep>(v) >> 4 * kNibble & 0x0F0F0F0FU;
        };
        accumulate<kFirst, /*kIsStarted=*/false, 1 << 4 * kNibble>(sums, x, nibbles);
        for_sums(sums, [&](Floats& sum, std::size_t row, std::size_t v) {
          total[row][v] = V::bits(sum) + (kNibble == 0 ? V::bits(start(row)) : total[row][v]);
          sum = V::from_bits(total[row][v]);
        });
        if constexpr (kRows > 1) asm volatile("" : "+r"(x) : : "memory");  // Loads anew.
      });
    }
  }

  // Adds the products of a run's steps, times kFactor.
  template <std::size_t kFirst, bool kIsStarted, int kFactor = 1, std::size_t kRows,
            std::size_t kVectors>
  [[gnu::always_inline]] static void accumulate(Floats (&sums)[kRows][kVectors], const Line* x,
                                                auto weights) {
    Codes::template for_steps<kRunSteps>([&]<std::size_t kStep>() {
      Floats w[kVectors];
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) {
        w[v] = V::from_bits(weights.template operator()<kFirst + kStep>(v));
      }
      for_sums(sums, [&](Floats& sum, std::size_t row, std::size_t v) {
        const Floats quad = Isa::broadcast(x[row].lanes + kFirst + kStep);
        if constexpr (SumsInHalves<Isa>) {
          const Floats pairs = Isa::multiply_bytes(w[v], quad);
          sum = kIsStarted || kStep > 0 ? Isa::add_halves(sum, pairs) : pairs;
        } else {
          sum = Isa::dot_quads(quad, w[v], sum);
        }
      });
    });
    if constexpr (SumsInHalves<Isa>) {
      for_sums(sums, [](Floats& sum, auto...) { sum = Isa::sum_halves(sum, kFactor); });
    }
  }

  template <std::size_t kRows, std::size_t kVectors>
  [[gnu::always_inline]] static void for_sums(Floats (&sums)[kRows][kVectors], auto visit) {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < kRows * kVectors; ++i) {
      visit(sums[i / kVectors][i % kVectors], i / kVectors, i % kVectors);
    }
  }

  // For kRows rows of one panel, whose sums are sum(row, part).
  template <std::size_t kRows>
  [[gnu::always_inline]] static void add_scaled(auto sum, const Line* x, const SpanScales& span,
                                                std::size_t run, Line* totals) {
    asm("" : "+r"(totals), "+r"(x));  // Or the compiler keeps an address for every sum.
#pragma GCC unroll 4
    for (std::size_t part = 0; part < kParts; ++part) {
      const std::size_t lane = part * V::kWidth;
      const Floats scales = V::load(span.scales[run].lanes + lane);
      const Floats offsets =
          Codes::kHasOffsets ? V::load(span.offsets[run].lanes + lane) : Floats{};
#pragma GCC unroll 16
      for (std::size_t row = 0; row < kRows; ++row) {
        Floats total = V::load(totals[row].lanes + lane);
        if constexpr (Codes::kHasOffsets) {
          total = Isa::fma(offsets, Isa::broadcast(x[row].lanes + kGroupTotal), total);
        }
        const Floats scale = scales * Isa::broadcast(x[row].lanes + kGroupScale);
        V::store(totals[row].lanes + lane,
                 Isa::fma(V::from_integers(V::bits(sum(row, part))), scale, total));
      }
    }
  }

  // Four registers hold the panels' sums, two the operand and two the weights.
  static constexpr std::size_t kOperands = 4;
  static constexpr std::size_t kWeights = 6;
  static constexpr auto kConfigs = [] {
    struct {
      UnitConfig of_rows[kLanes];
    } all{};
    for (std::uint8_t rows = 1; rows <= kLanes; ++rows) {
      for (std::size_t i = 0; i < kWeights + 2; ++i) {
        all.of_rows[rows - 1].palette = 1;
        all.of_rows[rows - 1].rows[i] = i < kWeights ? rows : kRunSteps;
        all.of_rows[rows - 1].row_bytes[i] = i / 2 == kOperands / 2 ? 4 * kRunSteps : sizeof(Line);
      }
    }
    return all;
  }();

  // While the unit multiplies one run, the vector units scale the one before.
  static void multiply_on_unit(const SpanTile& tile, std::size_t rows) {
    using Unit = typename Isa::Unit;
    Unit::configure(kConfigs.of_rows[rows - 1]);
    const auto for_panels = [&](auto visit) {
      Codes::template for_steps<4>([&]<std::size_t kPanel>() {
        if (kPanel < tile.panels) visit.template operator()<kPanel>();
      });
    };
    Line sums[4][kLanes];
    const auto scale = [&](std::size_t run) {
      const Line* const x = tile.operand + run / Codes::kScalesAGroup * rows;
      for (std::size_t panel = 0; panel < tile.panels; ++panel) {
        if (run % Codes::kScalesAGroup == 0)
          prefetch(tile, run / Codes::kScalesAGroup, panel, tile.ahead_lines);
        for (std::size_t row = 0; row < rows; ++row) {
          add_scaled<1>([&](auto...) { return V::load(&sums[panel][row]); }, x + row,
                        tile.scales[panel], run, tile.sums + panel * tile.sums_rows + row);
        }
      }
    };
    const auto multiply_run = [&]<std::size_t kOperand>(std::size_t run) {
      Unit::template load<kOperand>(tile.operand[run / Codes::kScalesAGroup * rows].lanes +
                                    run % Codes::kScalesAGroup * kRunSteps);
      for_panels([&]<std::size_t kPanel>() {
        constexpr std::size_t kOwn = kWeights + kPanel % 2;
        Unit::template zero<kPanel>();
        Unit::template load<kOwn>(tile.weights + kPanel * tile.panel_lines + run * kRunSteps);
        Unit::template dot_quads<kPanel, kOperand, kOwn>();
      });
    };
    const std::size_t runs = tile.groups * Codes::kScalesAGroup;
    for (std::size_t run = 0; run < runs; ++run) {
      if (run % 2 == 0) multiply_run.template operator()<kOperands>(run);
      if (run % 2 == 1) multiply_run.template operator()<kOperands + 1>(run);
      if (run > 0) scale(run - 1);
      for_panels([&]<std::size_t kPanel>() { Unit::template store<kPanel>(sums[kPanel]); });
    }
    scale(runs - 1);
  }
};

}  // namespace kvfork::kernels
