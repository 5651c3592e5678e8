// What becomes of the segments' softmax states: they are folded together, and then normalised.
#pragma once

#include <cstddef>

#include "kernels/generic/simd.h"
#include "kernels/kernels.h"

namespace kvfork::kernels {

template <typename Isa>
void merge_attention(const AttentionState& total, const AttentionState& next, std::size_t rows,
                     std::size_t head_dim) {
  using V = Simd<Isa>;
  Line peak;
  Line keep;
  Line add;
  for (std::size_t lane = 0; lane < rows; lane += V::kWidth) {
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

template <typename Isa>
void conclude_attention(const AttentionState& total, std::size_t rows, std::size_t row,
                        std::size_t head_dim, float* out) {
  using V = Simd<Isa>;
  const float scale = 1 / total.mass->lanes[row];
  const Line* const lines = total.weighted + row;
  for (std::size_t dim = 0; dim < head_dim; dim += V::kWidth) {
    // A masked slot adds a zero of either sign. Adding +0 settles it.
    V::store(out, dim, head_dim,
             V::load(lines[dim / kLanes * rows].lanes + dim % kLanes) * scale + 0.0F);
  }
}

}  // namespace kvfork::kernels
