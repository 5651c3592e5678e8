#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tensor/element.h"

namespace kvfork {

// A row-major tensor that is read in pieces, so that loading never holds a second copy of it. A row
// is one run of the last dimension.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  virtual const std::string& name() const = 0;
  virtual Element element() const = 0;
  virtual const std::vector<std::size_t>& shape() const = 0;

  // Copies `count` rows, from row `first` on. Any number of threads may read at once.
  virtual void read_rows(std::size_t first, std::size_t count, void* out) const = 0;

  std::size_t columns() const { return shape().empty() ? 1 : shape().back(); }
  std::size_t row_bytes() const { return bytes_of(element(), columns()); }
  std::size_t rows() const {
    std::size_t count = 1;
    for (std::size_t i = 0; i + 1 < shape().size(); ++i) count *= shape()[i];
    return count;
  }
};

}  // namespace kvfork
