#include "backend/cpu/row_reader.h"

#include "kernels/layout.h"

namespace kvfork::cpu {

std::size_t RowReader::block_rows(const TensorSource& tensor) {
  return round_up(ceil_div(32'768, tensor.columns()), kernels::kLanes);
}

std::size_t RowReader::task_rows(const TensorSource& tensor) {
  return round_up(ceil_div(1 << 20, tensor.columns()), block_rows(tensor));
}

const std::byte* RowReader::read(std::size_t first, std::size_t count) {
  const std::size_t elements = count * tensor_->columns();
  stored_.resize(elements * size_of(tensor_->element()));
  tensor_->read_rows(first, count, stored_.data());
  const std::byte* rows = stored_.data();
  if (tensor_->element() != element_) {
    converted_.resize(elements * size_of(element_));
    convert(rows, tensor_->element(), converted_.data(), element_, elements);
    rows = converted_.data();
  }
  if (!all_finite(rows, element_, elements)) throw_not_finite(*tensor_);
  return rows;
}

}  // namespace kvfork::cpu
