// Attention of a tile of query heads to one segment of positions.
//
// A row's scores for the whole segment are made first, then its softmax, then its values, as one
// chain in position order. Pages decide only which rows travel together, so the bits are the same
// however the segment is shared, copied or split among rows.
#pragma once

#include <cstddef>

#include "kernels/generic/simd.h"
#include "kernels/generic/tile.h"
#include "kernels/kernels.h"

namespace kvfork::kernels {

template <typename Isa, typename Precision>
class AttentionKernel {
 public:
  static void attend(const AttentionTile& tile, const AttentionState& out) {
    // [kSegmentTokens / kLanes][rows]; softmax turns them into the second product's operand in
    // place.
    Line scores[kSegmentTokens / kLanes * Isa::kMaxRows];
    const std::size_t key_panel_bytes = tile.head_dim / Weights::kStepDepth * Weights::kStepBytes;
    const std::size_t key_bytes = kPagePanels * key_panel_bytes;
    const std::size_t value_panels = (tile.head_dim + kLanes - 1) / kLanes;

    Run runs[kSegmentPages * Isa::kMaxRows];
    const Run* const runs_end = find_runs(tile, runs);

    // Each half prefetches for the next: keys for their values, values for the next segment's keys.
    for (const Run* run = runs; run != runs_end; ++run) {
      Kernel::run({.operand = tile.queries + run->row,
                   .operand_rows = tile.rows,
                   .weights = run->slice,
                   .panel_bytes = key_panel_bytes,
                   .depth = tile.head_dim,
                   .sums = scores + run->page * kPagePanels * tile.rows + run->row,
                   .sums_rows = tile.rows,
                   .resume = false,
                   .ahead = run->slice + key_bytes,
                   .ahead_step = Weights::kStepBytes},
                  run->rows, kPagePanels);
    }

    *out.peak = *out.mass = Line{};
    for (std::size_t row = 0; row < tile.rows; ++row) softmax(tile, row, scores + row, out);
    for (std::size_t i = 0; i < value_panels * tile.rows; ++i) out.weighted[i] = Line{};

    for (const Run* run = runs; run != runs_end; ++run) {
      Kernel::run(
          {.operand = scores + run->page * kPageTokens / Operand::kLineDepth * tile.rows + run->row,
           .operand_rows = tile.rows,
           .weights = run->slice + key_bytes,
           .panel_bytes = kPageTokens / Weights::kStepDepth * Weights::kStepBytes,
           .depth = kPageTokens,
           .sums = out.weighted + run->row,
           .sums_rows = tile.rows,
           .resume = true,
           .ahead = run->upcoming,
           .ahead_step = Weights::kStepBytes},
          run->rows, value_panels);
    }
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Operand = typename Precision::Operand;
  using Weights = typename Precision::Weights;
  using Kernel = TileKernel<Isa, Weights>;
  static constexpr std::size_t kPagePanels = kPageTokens / kLanes;

  // Neighbouring rows that read the same page.
  struct Run {
    std::size_t page;  // Within the segment.
    std::size_t row;
    std::size_t rows;
    const std::byte* slice;
    const std::byte* upcoming;
  };

  static const std::byte* slice_of(const AttentionTile& tile, const SegmentView& view,
                                   std::size_t page) {
    if (page < view.own_page) return view.pages[page] + tile.slice_offset;
    const std::size_t depth = tile.head_dim + (tile.head_dim + kLanes - 1) / kLanes * kLanes;
    const std::size_t bytes = kPagePanels * depth / Weights::kStepDepth * Weights::kStepBytes;
    return view.own_slices + (page - view.own_page) * bytes;
  }

  // Lists the runs in page order, which is the order of the values' chain.
  static Run* find_runs(const AttentionTile& tile, Run* runs) {
    for (std::size_t page = 0; page < kSegmentPages; ++page) {
      const std::byte* previous = nullptr;
      for (std::size_t row = 0; row < tile.rows; ++row) {
        const SegmentView& view = tile.views[row];
        const bool sees = view.begin < (page + 1) * kPageTokens && view.end > page * kPageTokens &&
                          view.begin < view.end;
        const std::byte* const slice = sees ? slice_of(tile, view, page) : nullptr;
        if (sees && slice == previous) {
          ++runs[-1].rows;
        } else if (sees) {
          const std::size_t next = page + kSegmentPages;
          *runs++ = {page, row, 1, slice,
                     next < view.page_count ? view.pages[next] + tile.slice_offset : slice};
        }
        previous = slice;
      }
    }
    return runs;
  }

  static void softmax(const AttentionTile& tile, std::size_t row, Line* scores,
                      const AttentionState& out) {
    const SegmentView view = tile.views[row];
    const std::size_t rows = tile.rows;
    out.peak->lanes[row] = kMinusInfinity;
    if (view.begin >= view.end) return;

    const auto score = [=](std::size_t at) {
      return scores[at / kLanes * rows].lanes + at % kLanes;
    };
    const std::size_t first = view.begin / kPageTokens * kPageTokens;
    const std::size_t last = (view.end + kPageTokens - 1) / kPageTokens * kPageTokens;
    // Replaced, not added to: the other slots of a page belong to other rows.
    for (std::size_t at = first; at < view.begin; ++at) *score(at) = kMinusInfinity;
    for (std::size_t at = view.end; at < last; ++at) *score(at) = kMinusInfinity;

    Floats peaks = V::splat(kMinusInfinity);
    for (std::size_t at = first; at < last; at += 2 * V::kWidth) {
      peaks = V::max(peaks, V::max(V::load(score(at)), V::load(score(at + V::kWidth))));
    }
    const float peak = V::max_lanes(peaks);
    const float scale = tile.scale;

    Floats mass{};
    for (std::size_t at = first; at < last; at += 2 * V::kWidth) {
      const Floats low = V::exp((V::load(score(at)) - peak) * scale);
      const Floats high = V::exp((V::load(score(at + V::kWidth)) - peak) * scale);
      mass += low + high;
      Operand::put(scores, rows, at, low, high);
    }
    out.peak->lanes[row] = peak * scale;
    out.mass->lanes[row] = V::sum_lanes(mass);
  }
};

template <typename Isa>
void merge_attention(const AttentionState& total, const AttentionState& next, std::size_t rows,
                     std::size_t head_dim) {
  using V = Simd<Isa>;
  Line peak;
  Line keep;
  Line add;
  for (std::size_t lane = 0; lane < kLanes; lane += V::kWidth) {
    const auto before = V::load(total.peak->lanes + lane);
    const auto after = V::load(next.peak->lanes + lane);
    V::store(peak.lanes + lane, V::max(before, after));
    V::store(keep.lanes + lane, V::exp(before - V::max(before, after)));
    V::store(add.lanes + lane, V::exp(after - V::max(before, after)));
  }
  for (std::size_t row = 0; row < rows; ++row) {
    if (next.mass->lanes[row] == 0) continue;  // The row sees nothing of that segment.
    total.peak->lanes[row] = peak.lanes[row];
    total.mass->lanes[row] =
        total.mass->lanes[row] * keep.lanes[row] + next.mass->lanes[row] * add.lanes[row];
    for (std::size_t dim = 0; dim < head_dim; dim += V::kWidth) {
      const std::size_t line = dim / kLanes * rows + row;
      float* sum = total.weighted[line].lanes + dim % kLanes;
      V::store(sum, Isa::fma(V::load(sum), V::splat(keep.lanes[row]),
                             V::load(next.weighted[line].lanes + dim % kLanes) * add.lanes[row]));
    }
  }
}

}  // namespace kvfork::kernels
