#include "backend/cpu/snapshot_layout.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/layout.h"

namespace kvfork::cpu {

SnapshotLayout::Part::Part(const StatePart& shape) : StatePart(shape) {
  constexpr std::size_t kStripLines = 256;  // These stay in the first-level cache.
  stride = kernels::kLanes *
           std::clamp<std::size_t>(kStripLines / rows, 1, ceil_div(columns, kernels::kLanes));
}

SnapshotLayout::SnapshotLayout(std::span<const StatePart> parts, std::size_t page_bytes) {
  std::size_t used = page_bytes;  // Of the last page.
  for (const StatePart& shape : parts) {
    Part& part = parts_.emplace_back(shape);
    const std::size_t bytes = part.strip_floats() * sizeof(float);
    for (std::size_t head = 0; head < part.heads; ++head) {
      for (std::size_t column = 0; column < part.columns; column += part.stride, used += bytes) {
        if (used + bytes > page_bytes) {
          ++pages_;
          used = 0;
        }
        part.strips.push_back(
            {head, column, std::min(part.stride, part.columns - column), pages_ - 1, used});
      }
    }
  }
}

std::size_t SnapshotLayout::largest_strip(std::span<const StatePart> parts) {
  std::size_t floats = 0;
  for (const StatePart& shape : parts) floats = std::max(floats, Part(shape).strip_floats());
  return floats * sizeof(float);
}

}  // namespace kvfork::cpu
