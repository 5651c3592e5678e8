#pragma once

#include <cstddef>
#include <vector>

#include "tensor/tensor_source.h"

namespace kvfork {

// Reads rows of a tensor in some element type. A NaN or an infinity is a ModelError that names the
// tensor.
class RowReader {
 public:
  RowReader(const TensorSource& tensor, Element element) : tensor_(&tensor), element_(element) {}

  // Valid until the next call.
  const std::byte* read(std::size_t first, std::size_t count);

 private:
  const TensorSource* tensor_;
  Element element_;
  std::vector<std::byte> stored_;
  std::vector<std::byte> converted_;
};

// All of a small tensor, by way of a RowReader.
std::vector<float> read_floats(const TensorSource& tensor);

}  // namespace kvfork
