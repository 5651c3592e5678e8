#pragma once

#include <cstddef>
#include <vector>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/pages.h"
#include "backend/cuda/step.h"

namespace kvfork::cuda {

// Which queries go through which pages together. Rows are ordered so that those which read the same
// pages are neighbours, and each segment cuts them into tiles anew, so a tile reads a shared page
// once. A plan serves every key head, and every layer with the same window.
struct AttentionPlan {
  struct Settings {
    std::size_t group = 1;  // Query heads to a key head.
    std::size_t window = 0;
    std::size_t tile_queries = 0;
    std::size_t wave_partials = 0;  // A wave has no more, unless it is one row.

    auto operator<=>(const Settings&) const = default;
  };

  // Rows whose partial results are in memory at one time.
  struct Wave {
    std::size_t first_reader = 0;
    std::size_t readers = 0;
    std::size_t first_tile = 0;
    std::size_t tiles = 0;
    std::size_t partials = 0;
  };

  std::vector<Reader> readers;
  std::vector<Visit> visits;
  std::vector<Tile> tiles;
  std::vector<Wave> waves;
};

AttentionPlan plan_attention(const Step& step, const Pages& pages,
                             const AttentionPlan::Settings& settings);

}  // namespace kvfork::cuda
