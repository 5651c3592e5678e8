#include "tensor/row_reader.h"

#include <algorithm>
#include <span>

#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {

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
  if (!all_finite(rows, element_, elements)) {
    throw ModelError(concat("The tensor ", tensor_->name(), " holds a NaN or an infinity. The ",
                            "checkpoint is damaged or its training diverged; get another copy."));
  }
  return rows;
}

std::vector<float> read_floats(const TensorSource& tensor) {
  std::vector<float> values(tensor.rows() * tensor.columns());
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(values));
  RowReader reader(tensor, Element::kFloat32);
  std::copy_n(reader.read(0, tensor.rows()), bytes.size(), bytes.data());
  return values;
}

}  // namespace kvfork
