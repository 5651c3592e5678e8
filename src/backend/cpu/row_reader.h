#pragma once

#include <cstddef>
#include <vector>

#include "tensor/tensor_source.h"

namespace kvfork::cpu {

// Reads rows of a tensor in some element type, and refuses any that are not finite.
class RowReader {
 public:
  RowReader(const TensorSource& tensor, Element element) : tensor_(&tensor), element_(element) {}

  // Rows to read at once, which stay in the second-level cache; and rows a task, which give a
  // thread whole huge pages to fill.
  static std::size_t block_rows(const TensorSource& tensor);
  static std::size_t task_rows(const TensorSource& tensor);

  // Valid until the next call.
  const std::byte* read(std::size_t first, std::size_t count);

 private:
  const TensorSource* tensor_;
  Element element_;
  std::vector<std::byte> stored_;
  std::vector<std::byte> converted_;
};

}  // namespace kvfork::cpu
