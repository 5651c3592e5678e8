#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tensor/token_states.h"

namespace kvfork::cpu {

// Where a recurrent state lies in the pages of a snapshot. The columns of a state never mix, so
// each head is cut into strips of them. A strip is [rows][stride] floats within one page, and is
// the unit of work too.
class SnapshotLayout {
 public:
  struct Strip {
    std::size_t head = 0;
    std::size_t column = 0;  // Its first, within the head.
    std::size_t columns = 0;
    std::size_t page = 0;    // Among the snapshot's.
    std::size_t offset = 0;  // In bytes.
  };
  struct Part : StatePart {
    explicit Part(const StatePart& shape);

    std::size_t strip_floats() const { return rows * stride; }

    std::size_t stride = 0;
    std::vector<Strip> strips;
  };

  SnapshotLayout(std::span<const StatePart> parts, std::size_t page_bytes);

  // A page must have at least this many bytes.
  static std::size_t largest_strip(std::span<const StatePart> parts);

  const std::vector<Part>& parts() const { return parts_; }
  std::size_t pages() const { return pages_; }

 private:
  std::vector<Part> parts_;
  std::size_t pages_ = 0;
};

}  // namespace kvfork::cpu
