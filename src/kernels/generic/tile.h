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

// What a tile prefetches as it multiplies: panels that lie as its own do. Requests may go a little
// past their end.
struct Lookahead {
  const std::byte* const* pieces;  // One for each of the tile's.
  std::size_t offset;              // Of the first request, in every piece.
  std::size_t step_bytes;          // Less than the weights' own, if other tiles take the rest.
};

struct Tile {
  const Line* operand;             // The first of the rows to multiply,
  std::size_t operand_rows;        // in an operand tile of this many.
  const std::byte* const* pieces;  // Stretches of the depth whose weights are contiguous.
  std::size_t piece_count;
  std::size_t piece_depth;  // Whole operand lines, if there are several pieces.
  std::size_t offset;       // Of the first panel, in every piece.
  std::size_t panel_bytes;
  Line* sums;
  std::size_t sums_rows;
  bool resume;
  // If not 0, each piece is a product of its own with the whole operand, and its sums lie this many
  // lines after the last one's.
  std::size_t piece_sums = 0;
  Lookahead ahead;
};

// Makes the function that each step of a piece calls. A call may stand for several steps, as long
// as they advance by a Line at most.
template <typename Isa, std::size_t kPanels>
[[gnu::always_inline]] inline auto start_prefetching(const Tile& tile, std::size_t piece) {
  return [at = tile.ahead.pieces[piece] + tile.ahead.offset, apart = tile.panel_bytes,
          step = tile.ahead.step_bytes](std::size_t steps = 1) mutable {
#pragma GCC unroll 4
    for (std::size_t panel = 0; panel < kPanels; ++panel) Simd<Isa>::prefetch(at + panel * apart);
    at += steps * step;
  };
}

template <typename Isa, typename Weights>
class TileKernel {
 public:
  // The widest tile of this many rows whose sums stay in registers.
  static constexpr std::size_t max_panels(std::size_t rows) {
    std::size_t panels = kMaxPanels;
    while (panels > 1 && rows * panels * kParts > Weights::kAccumulators) panels /= 2;
    return panels;
  }

  // Multiplies up to Weights::kMaxRows rows by any number of panels.
  static void run(Tile tile, std::size_t rows, std::size_t panels) {
    with_rows(tile, rows, panels, std::make_index_sequence<Weights::kMaxRows>());
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::size_t kParts = V::kParts;
  // Each panel is a stream from memory, and one core needs four streams to reach its full rate.
  static constexpr std::size_t kMaxPanels = 4;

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
      if constexpr (Weights::kIsGrouped) {
        multiply_groups<kRows, kPanels * kParts>(tile);
      } else {
        multiply<kRows, kPanels * kParts>(tile);
      }
      tile.offset += kPanels * tile.panel_bytes;
      tile.ahead.offset += kPanels * tile.panel_bytes;
      tile.sums += kPanels * tile.sums_rows;
    }
    if constexpr (kPanels > 1) sweep<kRows, kPanels / 2>(tile, panels);
  }

  template <std::size_t kRows, std::size_t kVectors>
  [[gnu::noinline]] static void multiply(const Tile& tile) {
    const std::byte* const* piece = tile.pieces;
    const std::byte* const* const end = piece + tile.piece_count;
    for (Line* out = tile.sums; piece != end; out += tile.piece_sums) {
      Floats sums[kRows][kVectors] = {};
      if (tile.resume)
        for_sums(sums, out, tile.sums_rows,
                 [](Floats& sum, float* at, auto...) { sum = V::load(at); });
      const Line* line = tile.operand;
      do {
        const std::byte* weights = *piece + tile.offset;
        auto prefetch = start_prefetching<Isa, kVectors / kParts>(tile, piece - tile.pieces);
        accumulate(sums, line, weights, prefetch, tile.piece_depth, tile);
      } while (++piece != end && tile.piece_sums == 0);
      for_sums(sums, out, tile.sums_rows,
               [](Floats& sum, float* at, auto...) { V::store(at, sum); });
    }
  }

  // The integer sums of each group are exact. Their scaled values form the chain, kept in memory.
  template <std::size_t kRows, std::size_t kVectors>
  [[gnu::noinline]] static void multiply_groups(const Tile& arguments) {
    const Tile tile = arguments;  // The stores below cannot alias a copy.
    Floats sums[kRows][kVectors];
    if (!tile.resume) {
      for_sums(sums, tile.sums, tile.sums_rows,
               [](Floats&, float* at, auto...) { V::store(at, Floats{}); });
    }
    const Line* line = tile.operand;
    const std::byte* weights = *tile.pieces + tile.offset;
    auto prefetch = start_prefetching<Isa, kVectors / kParts>(tile, 0);
    for (std::size_t left = tile.piece_depth; left > 0;) {
      const Line* const headers = line;
      line += tile.operand_rows;
#pragma GCC unroll 32
      for (std::size_t i = 0; i < kRows * kVectors; ++i) {
        sums[i / kVectors][i % kVectors] = Isa::broadcast(headers[i / kVectors].lanes + 1);
      }
      const std::size_t depth = left < kGroupDepth ? left : kGroupDepth;
      accumulate(sums, line, weights, prefetch, depth, tile);
      left -= depth;

      Floats scales[kVectors];
#pragma GCC unroll 16
      for (std::size_t v = 0; v < kVectors; ++v) {
        scales[v] = V::load(weights + v / kParts * tile.panel_bytes + v % kParts * sizeof(Floats));
      }
      prefetch();
      for_sums(sums, tile.sums, tile.sums_rows,
               [&](Floats sum, float* total, std::size_t row, std::size_t v) {
                 const Floats scale = scales[v] * Isa::broadcast(headers[row].lanes);
                 V::store(total, Isa::fma(V::from_integers(V::bits(sum)), scale, V::load(total)));
               });
      weights += sizeof(Line);
    }
  }

  // Calls visit(sum, its place in `out`, its row, its vector).
  template <std::size_t kRows, std::size_t kVectors, typename Visit>
  [[gnu::always_inline]] static void for_sums(Floats (&sums)[kRows][kVectors], Line* out,
                                              std::size_t out_rows, Visit visit) {
#pragma GCC unroll 16
    for (std::size_t v = 0; v < kVectors; ++v) {
      Line* panel = out + v / kParts * out_rows;
      asm("" : "+r"(panel));  // Or the compiler keeps an address for every sum.
#pragma GCC unroll 12
      for (std::size_t row = 0; row < kRows; ++row) {
        visit(sums[row][v], panel[row].lanes + v % kParts * V::kWidth, row, v);
      }
    }
  }

  // Moves `line` and `weights` past what it reads.
  template <std::size_t kRows, std::size_t kVectors>
  [[gnu::always_inline]] static void accumulate(Floats (&sums)[kRows][kVectors], const Line*& line,
                                                const std::byte*& weights, auto& prefetch,
                                                std::size_t depth, const Tile& tile) {
    std::size_t left = depth / Weights::kStepDepth;
    do {
      const std::size_t steps = left < Weights::kLineSteps ? left : Weights::kLineSteps;
      left -= steps;
      const float* words = line->lanes;
      const float* const end = words + steps * Weights::kTerms;
#pragma GCC unroll 1
      do {
        prefetch();
        step(sums, words, weights, tile.panel_bytes);
        words += Weights::kTerms;
        weights += Weights::kStepBytes;
      } while (words != end);
      line += tile.operand_rows;
    } while (left > 0);
  }

  template <std::size_t kRows, std::size_t kVectors>
  [[gnu::always_inline]] static void step(Floats (&sums)[kRows][kVectors], const float* words,
                                          const std::byte* weights, std::size_t panel_bytes) {
#pragma GCC unroll 2
    for (std::size_t term = 0; term < Weights::kTerms; ++term) {
      // Makes the second term load its weights again; keeping them would spill the sums.
      if (term > 0) asm volatile("" : "+r"(weights));
      const auto load_weights = [&](std::size_t v) {
        return Weights::weights(weights + v / kParts * panel_bytes, v % kParts, term);
      };
      const auto load_activation = [&](std::size_t row) {
        return Weights::activation(words + row * kLanes, term);
      };
      // The shorter side stays in registers while the other goes past it. An int8 activation may
      // take two registers, so only a lone one stays.
      if constexpr (kRows < kVectors && (kRows == 1 || !Weights::kIsGrouped)) {
        cross<kRows, kVectors>(load_activation, load_weights,
                               [&](std::size_t row, auto x, std::size_t v, auto w) {
                                 sums[row][v] = Weights::accumulate(x, w, sums[row][v]);
                               });
      } else {
        cross<kVectors, kRows>(load_weights, load_activation,
                               [&](std::size_t v, auto w, std::size_t row, auto x) {
                                 sums[row][v] = Weights::accumulate(x, w, sums[row][v]);
                               });
      }
    }
  }

  // Calls visit(i, held(i), j, passing(j)) for every pair, and makes each value once.
  template <std::size_t kHeld, std::size_t kPassing>
  [[gnu::always_inline]] static void cross(auto held, auto passing, auto visit) {
    decltype(held(0)) values[kHeld];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kHeld; ++i) values[i] = held(i);
#pragma GCC unroll 16
    for (std::size_t j = 0; j < kPassing; ++j) {
      const auto value = passing(j);
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kHeld; ++i) visit(i, values[i], j, value);
    }
  }
};

}  // namespace kvfork::kernels
