// Attention of a tile of query heads to one segment of positions.
//
// A row's scores for the whole segment are made first, then its softmax, then its values, as one
// chain in position order. Pages decide only which rows travel together, so the bits are the same
// however the segment is shared, copied or split among rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/generic/matrix_unit.h"
#include "kernels/generic/simd.h"
#include "kernels/kernels.h"

namespace kvfork::kernels {

template <typename Isa, typename Arithmetic>
class AttentionKernel {
  using Weights = typename Arithmetic::Weights;

 public:
  static constexpr std::size_t kMaxRows =
      Weights::kMaxRows < kMaxAttentionRows ? Weights::kMaxRows : kMaxAttentionRows;

  static void attend(const AttentionTile& tile, const AttentionState& out) {
    AttentionKernel kernel(tile);
    kernel.find_runs();
    kernel.score();
    if (tile.cap > 0) kernel.cap_scores();
    kernel.find_peaks();
    kernel.weigh(out);
    kernel.report(out);
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Operand = typename Arithmetic::Operand;
  using Kernel = KernelFor<Isa, Weights>;
  static constexpr std::size_t kPagePanels = kPageTokens / kLanes;
  static constexpr std::size_t kValuePanelBytes =
      kPageTokens / Weights::kStepDepth * Weights::kStepBytes;

  // How far a lone tile prefetches. On Zen 5, a whole segment ahead is up to a fifth slower.
  static constexpr std::size_t kStreamAheadBytes = 8192;

  // Neighbouring rows, and the consecutive pages that they all read.
  struct Run {
    std::size_t row;
    std::size_t rows;
    std::size_t page;  // Within the segment.
    std::size_t pages;
    const std::byte* slices[kSegmentPages];
    const std::byte* upcoming[kSegmentPages];
  };

  explicit AttentionKernel(const AttentionTile& tile)
      : tile_(tile),
        key_panel_bytes_(tile.head_dim / Weights::kStepDepth * Weights::kStepBytes),
        value_panels_((tile.head_dim + kLanes - 1) / kLanes),
        slice_bytes_(kPagePanels * key_panel_bytes_ + value_panels_ * kValuePanelBytes) {}

  static std::size_t first_page(const SegmentView& view) { return view.begin / kPageTokens; }
  static std::size_t end_page(const SegmentView& view) {
    return view.begin < view.end ? (view.end + kPageTokens - 1) / kPageTokens : 0;
  }

  const std::byte* slice_in(PageId page) const { return tile_.slice + page * tile_.page_bytes; }

  // Null if the row sees nothing of that page.
  const std::byte* slice_of(const SegmentView& view, std::size_t page) const {
    if (page < first_page(view) || page >= end_page(view)) return nullptr;
    if (page < view.own_page) return slice_in(view.pages[page]);
    return view.own_slices + (page - view.own_page) * slice_bytes_;
  }

  // What the row reads next in this page's place: in the next segment, or else in the next head.
  const std::byte* upcoming(const SegmentView& view, std::size_t page) const {
    if (page >= view.own_page) return view.own_slices;
    const std::size_t next = page + kSegmentPages;
    if (next < view.page_count) return slice_in(view.pages[next]);
    return slice_in((view.pages - view.earlier_pages)[page]) + slice_bytes_;
  }

  static bool read_alike(const SegmentView& a, const SegmentView& b) {
    const std::size_t end = end_page(a);
    if (end != end_page(b) || first_page(a) != first_page(b) || a.own_slices != b.own_slices)
      return false;
    if (a.pages == b.pages) return true;
    if (end < kSegmentPages || a.own_slices != nullptr) return false;
    bool agree = true;
    for (std::size_t page = 0; page < kSegmentPages; ++page)
      agree &= a.pages[page] == b.pages[page];
    return agree;
  }

  // A row's runs come in page order, which is the order of the values' chain.
  void find_runs() {
    // Bands of rows that read the same pages throughout.
    std::size_t starts[kMaxRows + 1];
    std::size_t bands = 0;
    std::size_t end = 0;
    const SegmentView* const views = tile_.views;
    for (std::size_t row = 0; row < tile_.rows; ++row) {
      const SegmentView& view = views[row];
      if (row == 0 || !read_alike(view, views[row - 1])) {
        starts[bands++] = row;
        end = end_page(view) > end ? end_page(view) : end;
      }
    }
    starts[bands] = tile_.rows;

    Run* latest[kMaxRows] = {};  // That starts at each band.
    for (std::size_t page = 0; page < end; ++page) {
      for (std::size_t band = 0, next = 1; band < bands; band = next++) {
        const SegmentView& view = views[starts[band]];
        const std::byte* const slice = slice_of(view, page);
        if (slice == nullptr) continue;
        while (next < bands && slice_of(views[starts[next]], page) == slice) ++next;
        const std::size_t rows = starts[next] - starts[band];
        Run*& run = latest[band];
        if (run == nullptr || run->rows != rows || run->page + run->pages != page) {
          run = &runs_[run_count_++];
          run->row = starts[band];
          run->rows = rows;
          run->page = page;
          run->pages = 0;
        }
        run->slices[run->pages] = slice;
        run->upcoming[run->pages++] = upcoming(view, page);
      }
    }
  }

  // The run's upcoming keys or values, which lie at `offset`. Pages that the whole tile reads are
  // taken to be read by the other tiles too, and each prefetches its share of every panel.
  Lookahead look_ahead(const Run& run, std::size_t offset, std::size_t depth) const {
    if (run.rows != tile_.rows) return {run.upcoming, offset, Weights::kStepBytes};
    const std::size_t share = tile_.turn * (depth / Weights::kStepDepth) * shared_step_bytes_;
    return {run.upcoming, offset + share, shared_step_bytes_};
  }

  void multiply(const Run& run, Tile tile, std::size_t panels) const {
    if (Weights::kOnMatrixUnit || tile_.turns > 1 || run_count_ > 1) {
      return Kernel::run(tile, run.rows, panels);
    }
    // A lone tile waits for memory. It streams a page at a time, and prefetches what it reads
    // shortly after: the run's keys, then its values, then the upcoming keys and values.
    const std::size_t key_bytes = kPagePanels * key_panel_bytes_;
    const bool is_values = tile.offset > 0;
    std::size_t phase = is_values ? 1 : 0;
    std::size_t later = (kStreamAheadBytes + key_bytes - 1) / key_bytes;
    tile.piece_count = 1;
    for (std::size_t page = 0; page < run.pages; ++page, ++later) {
      for (; later >= run.pages; later -= run.pages) ++phase;
      tile.ahead = {.pieces = (phase < 2 ? run.slices : run.upcoming) + later,
                    .offset = phase % 2 * key_bytes,
                    .step_bytes = Weights::kStepBytes};
      Kernel::run(tile, run.rows, panels);
      ++tile.pieces;
      tile.sums += tile.piece_sums;
      tile.resume = is_values;
      if (is_values) tile.operand += kPageTokens / Operand::kLineDepth * tile.operand_rows;
    }
  }

  void score() {
    for (const Run* run = runs_; run != runs_ + run_count_; ++run) {
      const Tile keys = {.operand = tile_.queries + run->row,
                         .operand_rows = tile_.rows,
                         .pieces = run->slices,
                         .piece_count = run->pages,
                         .piece_depth = tile_.head_dim,
                         .offset = 0,
                         .panel_bytes = key_panel_bytes_,
                         .sums = scores_ + run->page * kPagePanels * tile_.rows + run->row,
                         .sums_rows = tile_.rows,
                         .resume = false,
                         .piece_sums = kPagePanels * tile_.rows,
                         .ahead = look_ahead(*run, 0, tile_.head_dim)};
      multiply(*run, keys, kPagePanels);
    }
  }

  // They stay unscaled.
  [[gnu::noinline]] void cap_scores() {
    const float cap = tile_.cap / tile_.scale;
    const float inverse = tile_.scale / tile_.cap;
    for (std::size_t row = 0; row < tile_.rows; ++row) {
      const SegmentView& view = tile_.views[row];
      const std::size_t end = end_page(view) * kPageTokens;
      for (std::size_t at = first_page(view) * kPageTokens; at < end; at += V::kWidth) {
        float* const scores = scores_[at / kLanes * tile_.rows + row].lanes + at % kLanes;
        V::store(scores, V::tanh(V::load(scores) * inverse) * cap);
      }
    }
  }

  // Calls visit(position, an array of vectors of scores) over the row's pages [page, end).
  template <typename Visit>
  [[gnu::always_inline]] void for_scores(std::size_t row, std::size_t page, std::size_t end,
                                         Visit visit) const {
    const std::size_t rows = tile_.rows;
    const auto sweep = [&]<std::size_t kPages>() {
      for (; page + kPages <= end; page += kPages) {
        const Line* const lines = scores_ + page * kPagePanels * rows + row;
        Floats x[kPages * kPageTokens / V::kWidth];
#pragma GCC unroll 8
        for (std::size_t at = 0; at < kPages * kPageTokens; at += V::kWidth) {
          x[at / V::kWidth] = V::load(lines[at / kLanes * rows].lanes + at % kLanes);
        }
        visit(page * kPageTokens, x);
      }
    };
    if constexpr (V::kWidth == kLanes) sweep.template operator()<4>();
    sweep.template operator()<1>();
  }

  // Replaced, not added to: the other slots of a page belong to other rows.
  void mask(std::size_t row, std::size_t page) {
    const SegmentView& view = tile_.views[row];
    for (std::size_t at = page * kPageTokens; at < (page + 1) * kPageTokens; at += V::kWidth) {
      float* const scores = scores_[at / kLanes * tile_.rows + row].lanes + at % kLanes;
      const auto offsets = V::lane_numbers() + static_cast<std::uint32_t>(at - view.begin);
      V::store(scores,
               offsets < view.end - view.begin ? V::load(scores) : V::splat(kMinusInfinity));
    }
  }

  // Each pass covers every row, so that one row's latencies overlap with the next one's work.
  void find_peaks() {
    const std::size_t rows = tile_.rows;
    Floats partial[kMaxRows];
    for (std::size_t row = 0; row < rows; ++row) {
      const SegmentView& view = tile_.views[row];
      if (view.begin < view.end && view.begin % kPageTokens != 0) mask(row, first_page(view));
      if (view.begin < view.end && view.end % kPageTokens != 0) mask(row, end_page(view) - 1);
      Floats peak = V::splat(kMinusInfinity);
      const auto visit = [&]<std::size_t kCount>(std::size_t, Floats(&x)[kCount]) {
#pragma GCC unroll 4
        for (std::size_t i = 0; i < kCount; i += 2) peak = V::max(peak, V::max(x[i], x[i + 1]));
      };
      for_scores(row, first_page(view), end_page(view), visit);
      partial[row] = peak;
    }
    for (std::size_t row = 0; row < rows; ++row) peaks_[row] = V::max_lanes(partial[row]);
  }

  // Turns the row's scores of pages [page, end), in place, into the operand of the second product.
  [[gnu::always_inline]] void exponentiate(std::size_t row, std::size_t page, std::size_t end) {
    const std::size_t rows = tile_.rows;
    const Floats peak = V::splat(peaks_[row]);
    const Floats to_base_two = V::splat(to_base_two_);
    const Floats floor = V::splat(floor_);
    typename V::Chains mass = masses_[row];
    for_scores(row, page, end, [&]<std::size_t kCount>(std::size_t at, Floats(&x)[kCount]) {
#pragma GCC unroll 8
      for (Floats& score : x) score -= peak;
      V::exp2_scaled(x, to_base_two, floor);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < kCount; i += 2) {
        // The two Lines of a page are added first.
        const std::size_t part = i / 2 % V::kParts;
        const std::size_t first = i - part;
        mass.parts[part] += x[first] + x[first + V::kParts];
        Operand::put(scores_ + row, rows, at + i * V::kWidth, x[i], x[i + 1]);
      }
    });
    masses_[row] = mass;
  }

  void weigh(const AttentionState& out) {
    for (std::size_t row = 0; row < tile_.rows && !Weights::kOnMatrixUnit; ++row) {
      exponentiate(row, first_page(tile_.views[row]), end_page(tile_.views[row]));
    }
    const bool starts_whole = run_count_ > 0 && runs_[0].rows == tile_.rows;
    for (std::size_t i = 0; i < value_panels_ * tile_.rows && !starts_whole; ++i) {
      out.weighted[i] = Line{};
    }
    for (const Run* run = runs_; run != runs_ + run_count_; ++run) {
      const std::size_t line = run->page * kPageTokens / Operand::kLineDepth;
      const Tile values = {.operand = scores_ + line * tile_.rows + run->row,
                           .operand_rows = tile_.rows,
                           .pieces = run->slices,
                           .piece_count = run->pages,
                           .piece_depth = kPageTokens,
                           .offset = kPagePanels * key_panel_bytes_,
                           .panel_bytes = kValuePanelBytes,
                           .sums = out.weighted + run->row,
                           .sums_rows = tile_.rows,
                           .resume = run != runs_ || !starts_whole,
                           .ahead = look_ahead(*run, kPagePanels * key_panel_bytes_, kPageTokens)};
      if constexpr (Weights::kOnMatrixUnit) {
        // The vector units make one page's exponentials while the matrix unit weighs the last's.
        Kernel::run(values, run->rows, value_panels_, [&](std::size_t piece) {
          for (std::size_t row = run->row; row < run->row + run->rows; ++row) {
            exponentiate(row, run->page + piece, run->page + piece + 1);
          }
        });
      } else {
        multiply(*run, values, value_panels_);
      }
    }
  }

  void report(const AttentionState& out) {
    *out.peak = *out.mass = Line{};
    for (std::size_t row = 0; row < tile_.rows; ++row) {
      out.peak->lanes[row] = peaks_[row] * tile_.scale;
      out.mass->lanes[row] = masses_[row].total();
    }
  }

  Line scores_[kSegmentTokens / kLanes * kMaxRows];  // [kSegmentTokens / kLanes][rows]
  Run runs_[kSegmentPages * kMaxRows];
  typename V::Chains masses_[kMaxRows];
  float peaks_[kMaxRows];
  std::size_t run_count_ = 0;
  const AttentionTile tile_;
  const float to_base_two_ = tile_.scale * 0x1.715476p0F;
  const float floor_ = -127.0F / to_base_two_;
  const std::size_t shared_step_bytes_ = (Weights::kStepBytes + tile_.turns - 1) / tile_.turns;
  std::size_t key_panel_bytes_;
  std::size_t value_panels_;
  std::size_t slice_bytes_;
};

}  // namespace kvfork::kernels
