// The inner loop of tile.h, on a matrix unit such as AMX.
//
// The unit has eight registers of up to kLanes Lines. The layouts are already its own: a register
// holds one Line for each row of an operand or of sums, or kLanes steps of a panel. Each output is
// a chain of such stretches of the depth, so here too the tile's shape cannot change its bits.
//
// A depth that ends within a stretch reads on past it, and multiplies that by the operand's zeros.
// So what follows must be finite: a panel's padding, or the rest of a slice.
//
// An `Isa::Unit` has configure, zero, load, load_once, store, dot_pairs and dot_quads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/generic/simd.h"
#include "kernels/generic/tile.h"
#include "kernels/layout.h"

namespace kvfork::kernels {

// As ldtilecfg reads it.
struct alignas(64) UnitConfig {
  std::uint8_t palette;
  std::uint8_t reserved[15];
  std::uint16_t row_bytes[16];
  std::uint8_t rows[16];
};

template <typename Isa, typename Weights>
class MatrixUnitKernel {
 public:
  // Four registers hold sums: two halves of the rows by two panels, or one by four.
  static constexpr std::size_t max_panels(std::size_t rows) { return rows > kLanes ? 2 : 4; }

  static void run(const Tile& tile, std::size_t rows, std::size_t panels) {
    run(tile, rows, panels, [](std::size_t /*piece*/) {});
  }

  // Calls prepare(piece) once for each piece in turn, a piece before it reads that one's operand.
  static void run(const Tile& tile, std::size_t rows, std::size_t panels, const auto& prepare) {
    Unit::configure(kConfigs.of_rows[rows - 1]);
    MatrixUnitKernel kernel(tile, rows);
    if (rows > kLanes) return kernel.sweep<2, 2>(panels, prepare);
    kernel.sweep<1, 4>(panels, prepare);
  }

 private:
  using V = Simd<Isa>;
  using Unit = typename Isa::Unit;
  static constexpr std::size_t kStretchDepth = kLanes * Weights::kStepDepth;
  // The registers after the sums, two of each.
  static constexpr std::size_t kOperands = 4;
  static constexpr std::size_t kWeights = 6;

  // A register has just the rows that it needs, so nothing past a tile is read or written.
  static constexpr auto kConfigs = [] {
    struct {
      UnitConfig of_rows[Weights::kMaxRows];
    } all{};
    for (std::uint8_t rows = 1; rows <= Weights::kMaxRows; ++rows) {
      const std::uint8_t top = rows > kLanes ? kLanes : rows;
      const std::uint8_t bottom = rows > kLanes ? rows - kLanes : rows;
      UnitConfig& config = all.of_rows[rows - 1];
      config = {.palette = 1, .rows = {top, top, bottom, bottom, top, bottom, kLanes, kLanes}};
      for (std::size_t i = 0; i < kWeights + 2; ++i) config.row_bytes[i] = sizeof(Line);
    }
    return all;
  }();

  MatrixUnitKernel(const Tile& tile, std::size_t rows) : tile_(tile), rows_(rows) {
    while (steps_a_request_ * tile.ahead.step_bytes > sizeof(Line)) steps_a_request_ /= 2;
  }

  template <std::size_t kHalves, std::size_t kPanels>
  void sweep(std::size_t panels, const auto& prepare) {
    for (; panels >= kPanels; panels -= kPanels) {
      if constexpr (Weights::kIsGrouped) {
        multiply_groups<kHalves, kPanels>();
      } else {
        multiply<kHalves, kPanels>(prepare);
      }
      tile_.offset += kPanels * tile_.panel_bytes;
      tile_.ahead.offset += kPanels * tile_.panel_bytes;
      tile_.sums += kPanels * tile_.sums_rows;
    }
    if constexpr (kPanels > 1) sweep<kHalves, kPanels / 2>(panels, prepare);
  }

  template <std::size_t kHalves, std::size_t kPanels>
  void multiply(const auto& prepare) {
    if (tile_.piece_sums == 0) return chain<kHalves, kPanels, 0>(0, tile_.piece_count, prepare);
    // Registers are not renamed, so one product is stored while the next runs in the other two.
    constexpr std::size_t kSpare = kHalves == 1 && kPanels <= 2 ? 2 : 0;
    for (std::size_t piece = 0; piece < tile_.piece_count; ++piece) {
      if (piece % 2 == 0) {
        chain<kHalves, kPanels, 0>(piece, piece + 1, prepare);
      } else {
        chain<kHalves, kPanels, kSpare>(piece, piece + 1, prepare);
      }
    }
  }

  // One product, over pieces [piece, end), in the registers from kFirst on.
  template <std::size_t kHalves, std::size_t kPanels, std::size_t kFirst>
  void chain(std::size_t piece, std::size_t end, const auto& prepare) {
    Line* const out = tile_.sums + piece * tile_.piece_sums;
    for_sums<kHalves, kPanels, kFirst>([&]<std::size_t kSums>(std::size_t half, std::size_t panel) {
      if (!tile_.resume) return Unit::template zero<kSums>();
      Unit::template load<kSums>(out + panel * tile_.sums_rows + half * kLanes);
    });
    const Line* line = tile_.operand;
    for (; piece < end; ++piece) {
      while (prepared_ < piece + 2 && prepared_ < tile_.piece_count) prepare(prepared_++);
      const std::byte* weights = tile_.pieces[piece] + tile_.offset;
      auto prefetch = start_prefetching<Isa, kPanels>(tile_, piece);
      for (std::size_t k = 0; k < tile_.piece_depth; k += kStretchDepth) {
        accumulate<kHalves, kPanels, kFirst>(line, weights, prefetch);
      }
    }
    for_sums<kHalves, kPanels, kFirst>([&]<std::size_t kSums>(std::size_t half, std::size_t panel) {
      Unit::template store<kSums>(out + panel * tile_.sums_rows + half * kLanes);
    });
  }

  // The exact sums of a group, until they have been scaled into the chain.
  struct Group {
    Line sums[4][kLanes];  // [panel][half]
    const Line* headers = nullptr;
    const std::byte* scales = nullptr;
    std::size_t unscaled = 0;  // Of `sums`.
    bool resumes = false;
  };

  // While the unit multiplies one group, the vector units scale the one before.
  template <std::size_t kHalves, std::size_t kPanels>
  void multiply_groups() {
    const Line* line = tile_.operand;
    const std::byte* weights = *tile_.pieces + tile_.offset;
    auto prefetch = start_prefetching<Isa, kPanels>(tile_, 0);
    Group group;
    for (std::size_t first = 0; first < tile_.piece_depth; first += kGroupDepth) {
      const Line* const headers = line;
      line += tile_.operand_rows;
      for_sums<kHalves, kPanels, 0>(
          []<std::size_t kSums>(auto...) { Unit::template zero<kSums>(); });
      for (std::size_t k = first; k < first + kGroupDepth; k += kStretchDepth) {
        if (k < tile_.piece_depth) accumulate<kHalves, kPanels, 0>(line, weights, prefetch);
        if (group.unscaled > 0) scale_next<kHalves, kPanels>(group);
      }
      for_sums<kHalves, kPanels, 0>([&]<std::size_t kSums>(std::size_t half, std::size_t panel) {
        Unit::template store<kSums>(group.sums[panel * kHalves + half]);
      });
      group.headers = headers;
      group.scales = weights;
      group.unscaled = kHalves * kPanels;
      group.resumes = tile_.resume || first > 0;
      weights += sizeof(Line);
      prefetch();
    }
    static_assert(kGroupDepth / kStretchDepth >= kHalves * kPanels, "A stretch scales a register.");
    while (group.unscaled > 0) scale_next<kHalves, kPanels>(group);
  }

  // One register's worth, in the order in which they were stored.
  template <std::size_t kHalves, std::size_t kPanels>
  [[gnu::always_inline]] void scale_next(Group& group) const {
    const std::size_t index = kHalves * kPanels - group.unscaled--;
    const std::size_t panel = index / kHalves;
    const std::size_t first = index % kHalves * kLanes;
    const std::size_t rows = rows_ - first < kLanes ? rows_ - first : kLanes;
    const Line* const headers = group.headers + first;
    Line* const totals = tile_.sums + panel * tile_.sums_rows + first;
    const bool resumes = group.resumes;
    for (std::size_t lane = 0; lane < kLanes; lane += V::kWidth) {
      const auto scales = V::load(group.scales + panel * tile_.panel_bytes + lane * sizeof(float));
#pragma GCC unroll 4
      for (std::size_t row = 0; row < rows; ++row) {
        const auto sum = V::from_integers(V::bits(V::load(group.sums[index][row].lanes + lane)));
        float* const total = totals[row].lanes + lane;
        V::store(total, Isa::fma(sum, scales * Isa::broadcast(headers[row].lanes),
                                 resumes ? V::load(total) : V::splat(0)));
      }
    }
  }

  // Calls visit<a register of sums>(its half of the rows, its panel), panel by panel.
  template <std::size_t kHalves, std::size_t kPanels, std::size_t kFirst, std::size_t kIndex = 0>
  [[gnu::always_inline]] static void for_sums(const auto& visit) {
    constexpr std::size_t kHalf = kIndex % kHalves;
    constexpr std::size_t kPanel = kIndex / kHalves;
    visit.template operator()<kFirst + 2 * kHalf + kPanel>(kHalf, kPanel);
    if constexpr (kIndex + 1 < kHalves * kPanels)
      for_sums<kHalves, kPanels, kFirst, kIndex + 1>(visit);
  }

  // Multiplies one stretch of the depth, and moves `line` and `weights` past it.
  template <std::size_t kHalves, std::size_t kPanels, std::size_t kFirst>
  [[gnu::always_inline]] void accumulate(const Line*& line, const std::byte*& weights,
                                         auto& prefetch) {
    for (std::size_t step = 0; step < kLanes; step += steps_a_request_) prefetch(steps_a_request_);
    // A lone half alternates between the two registers, so that its load need not wait.
    if constexpr (kHalves == 1) is_odd_ = !is_odd_;
    if (kHalves == 1 && is_odd_) {
      multiply_stretch<kHalves, kPanels, kFirst, kOperands + 2 - kHalves>(line, weights);
    } else {
      multiply_stretch<kHalves, kPanels, kFirst, kOperands>(line, weights);
    }
    line += tile_.operand_rows;
    weights += kLanes * sizeof(Line);
  }

  // Each load comes just before its first use, when its register has been free the longest.
  template <std::size_t kHalves, std::size_t kPanels, std::size_t kFirst, std::size_t kTop>
  [[gnu::always_inline]] void multiply_stretch(const Line* line, const std::byte* weights) const {
    for_sums<kHalves, kPanels, kFirst>([&]<std::size_t kSums>(std::size_t half, std::size_t panel) {
      constexpr std::size_t kOperand = kTop + (kHalves == 2 ? kSums / 2 : 0);
      constexpr std::size_t kPanel = kWeights + kSums % 2;
      if (half == 0) Unit::template load<kPanel>(weights + panel * tile_.panel_bytes);
      // A tall tile is one of many that pass the same weights, which should keep the cache.
      if (panel == 0 && kHalves == 2) Unit::template load_once<kOperand>(line + half * kLanes);
      if (panel == 0 && kHalves == 1) Unit::template load<kOperand>(line);
      if constexpr (Weights::kIsGrouped) {
        Unit::template dot_quads<kSums, kOperand, kPanel>();
      } else {
        Unit::template dot_pairs<kSums, kOperand, kPanel>();
      }
    });
  }

  Tile tile_;
  const std::size_t rows_;
  std::size_t steps_a_request_ = kLanes;
  std::size_t prepared_ = 0;  // Pieces.
  bool is_odd_ = false;
};

template <typename Isa, typename Weights>
using KernelFor = std::conditional_t<Weights::kOnMatrixUnit, MatrixUnitKernel<Isa, Weights>,
                                     TileKernel<Isa, Weights>>;

}  // namespace kvfork::kernels
