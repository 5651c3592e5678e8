// What a tile prefetches while it multiplies. For each piece of the depth, a lookahead makes a
// function that every step calls, and that makes one request for each of the tile's panels. A call
// may stand for several steps, as long as they advance by a Line at most.
//
// Requests go to `Cache::prefetch`. They may lie a little past the end of what is wanted.
#pragma once

#include <cstddef>

#include "kernels/layout.h"

namespace kvfork::kernels {

struct PieceShape {
  std::size_t offset;  // Of the first panel.
  std::size_t panel_bytes;
  std::size_t steps;
};

// Goes down panels that lie as the tile's own do, `step_bytes` at a time.
template <typename Cache>
struct PanelLookahead {
  const std::byte* first_panel;
  std::size_t step_bytes;

  std::size_t pace() const { return step_bytes; }

  template <std::size_t kPanels>
  [[gnu::always_inline]] auto start(const PieceShape& piece) const {
    return [at = first_panel + piece.offset, apart = piece.panel_bytes,
            step = step_bytes](std::size_t steps = 1) mutable {
#pragma GCC unroll 4
      for (std::size_t panel = 0; panel < kPanels; ++panel) Cache::prefetch(at + panel * apart);
      at += steps * step;
    };
  }
};

// Goes through as many slices as the tile reads, as four streams in address order. Memory serves
// that faster than the tile's own order, which leaves each slice after a panel or a few.
template <typename Cache>
class SliceLookahead {
 public:
  // Comes first. Each of `turns` tiles that read the same slices takes its own share. The pieces
  // that follow must add up to `count` slices, at a Line for each step of each panel.
  void aim(const std::byte* const* slices, std::size_t count, std::size_t slice_bytes,
           std::size_t turn, std::size_t turns) {
    quarter_bytes_ = slice_bytes / kStreams;
    step_bytes_ = (sizeof(Line) + turns - 1) / turns;
    for (std::size_t stream = 0, next = 0; stream < kStreams; ++stream) {
      for (std::size_t i = 0; i < count; ++i, ++next) {
        quarters_[i][stream] = slices[next / kStreams] + next % kStreams * quarter_bytes_;
      }
      quarters_[count][stream] = quarters_[count - 1][stream];
    }
    quarter_ = turn * count / turns;
    offset_ = turn * count % turns * quarter_bytes_ / turns;
  }

  std::size_t pace() const { return step_bytes_; }

  template <std::size_t kPanels>
  [[gnu::always_inline]] auto start(const PieceShape& piece) {
    const std::byte* const* const at = quarters_[quarter_];
    const std::size_t offset = offset_;
    offset_ += piece.steps * kPanels * step_bytes_ / kStreams;  // A quarter at most.
    if (offset_ >= quarter_bytes_) {
      offset_ -= quarter_bytes_;
      ++quarter_;
    }
    return [a = at[0] + offset, b = at[1] + offset, c = at[2] + offset, d = at[3] + offset,
            step = step_bytes_](std::size_t steps = 1) mutable {
#pragma GCC unroll 4
      for (std::size_t panel = 0; panel < kPanels; ++panel) {
        Cache::prefetch(a);
        const std::byte* const next = a + steps * step;
        a = b;
        b = c;
        c = d;
        d = next;
      }
    };
  }

 private:
  static constexpr std::size_t kStreams = 4;

  // The slices' quarters, in order, are cut into a run for each stream. The step is rounded up, so
  // the last tile overruns by under 1 / sizeof(Line) of a run, which the last row takes up.
  static_assert(kSegmentPages <= sizeof(Line));
  const std::byte* quarters_[kSegmentPages + 1][kStreams];
  std::size_t quarter_bytes_;
  std::size_t step_bytes_;
  // Where every stream is.
  std::size_t quarter_;
  std::size_t offset_;
};

}  // namespace kvfork::kernels
