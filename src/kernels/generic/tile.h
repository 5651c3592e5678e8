// The one inner loop of every product: weights, attention scores and attention values.
//
// Lanes run along the output columns and activations are broadcast, so each output is one chain in
// depth order. The tile's shape therefore cannot change its bits.
#pragma once

#include <cstddef>
#include <utility>

#include "kernels/generic/simd.h"
#include "kernels/layout.h"

namespace kvfork::kernels {

struct Tile {
  const Line* operand;       // The first of the rows to multiply,
  std::size_t operand_rows;  // in an operand tile of this many.
  const std::byte* weights;
  std::size_t panel_bytes;
  std::size_t depth;
  Line* sums;
  std::size_t sums_rows;
  bool resume;
  // Each step prefetches one line a panel from here, and moves on by `ahead_step` bytes.
  const std::byte* ahead;
  std::size_t ahead_step;
};

template <typename Isa, typename Weights>
class TileKernel {
 public:
  // The widest tile of this many rows whose sums stay in registers.
  static constexpr std::size_t max_panels(std::size_t rows) {
    std::size_t panels = kMaxWeightVectors / kParts;
    while (panels > 1 && rows * panels * kParts > Isa::kAccumulators) panels /= 2;
    return panels;
  }

  // Multiplies up to Isa::kMaxRows rows by any number of panels.
  static void run(Tile tile, std::size_t rows, std::size_t panels) {
    with_rows(tile, rows, panels, std::make_index_sequence<Isa::kMaxRows>());
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::size_t kParts = kLanes / V::kWidth;  // Vectors a panel.
  static constexpr std::size_t kMaxWeightVectors = 4;
  static constexpr std::size_t kLineSteps = kLanes / Weights::kTerms;

  template <std::size_t... kIndex>
  static void with_rows(Tile& tile, std::size_t rows, std::size_t panels,
                        std::index_sequence<kIndex...> /*rows*/) {
    using Sweep = void (*)(Tile&, std::size_t);
    static constexpr Sweep kSweeps[] = {&sweep<kIndex + 1, max_panels(kIndex + 1)>...};
    kSweeps[rows - 1](tile, panels);
  }

  template <std::size_t kRows, std::size_t kPanels>
  static void sweep(Tile& tile, std::size_t panels) {
    for (; panels >= kPanels; panels -= kPanels) {
      multiply<kRows, kPanels * kParts>(tile);
      tile.weights += kPanels * tile.panel_bytes;
      tile.ahead += kPanels * tile.panel_bytes;
      tile.sums += kPanels * tile.sums_rows;
    }
    if constexpr (kPanels > 1) sweep<kRows, kPanels / 2>(tile, panels);
  }

  template <std::size_t kRows, std::size_t kVectors>
  [[gnu::noinline]] static void multiply(const Tile& tile) {
    Line* const out = tile.sums;
    const std::size_t out_rows = tile.sums_rows;
    const auto sum_at = [=](std::size_t row, std::size_t v) {
      return out[v / kParts * out_rows + row].lanes + v % kParts * V::kWidth;
    };

    Floats sums[kRows][kVectors];
#pragma GCC unroll 32
    for (std::size_t i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] =
          tile.resume ? V::load(sum_at(i / kVectors, i % kVectors)) : Floats{};
    }

    const Line* line = tile.operand;
    const std::byte* weights = tile.weights;
    const std::byte* ahead = tile.ahead;
    for (std::size_t left = tile.depth / Weights::kStepDepth; left > 0; line += tile.operand_rows) {
      const std::size_t steps = left < kLineSteps ? left : kLineSteps;
      left -= steps;
      const float* words = line->lanes;
      const float* const end = words + steps * Weights::kTerms;
#pragma GCC unroll 1
      do {
        step(sums, words, weights, ahead, tile.panel_bytes);
        words += Weights::kTerms;
        weights += Weights::kStepBytes;
        ahead += tile.ahead_step;
      } while (words != end);
    }

#pragma GCC unroll 32
    for (std::size_t i = 0; i < kRows * kVectors; ++i) {
      V::store(sum_at(i / kVectors, i % kVectors), sums[i / kVectors][i % kVectors]);
    }
  }

  template <std::size_t kRows, std::size_t kVectors>
  [[gnu::always_inline]] static void step(Floats (&sums)[kRows][kVectors], const float* words,
                                          const std::byte* weights, const std::byte* ahead,
                                          std::size_t panel_bytes) {
#pragma GCC unroll 4
    for (std::size_t panel = 0; panel < kVectors / kParts; ++panel) {
      __builtin_prefetch(ahead + panel * panel_bytes, 0, 2);
    }
#pragma GCC unroll 2
    for (std::size_t term = 0; term < Weights::kTerms; ++term) {
      // Makes the second term load its weights again; keeping them would spill the sums.
      if (term > 0) asm volatile("" : "+r"(weights));
      Floats w[kVectors];
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kVectors; ++v) {
        w[v] = Weights::weights(weights + v / kParts * panel_bytes, v % kParts, term);
      }
#pragma GCC unroll 12
      for (std::size_t row = 0; row < kRows; ++row) {
        const Floats x = Isa::broadcast(words + row * kLanes + Weights::word(term));
#pragma GCC unroll 4
        for (std::size_t v = 0; v < kVectors; ++v) {
          sums[row][v] = Weights::accumulate(x, w[v], sums[row][v]);
        }
      }
    }
  }
};

}  // namespace kvfork::kernels
