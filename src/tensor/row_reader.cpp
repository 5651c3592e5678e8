#include "tensor/row_reader.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {

const std::byte* RowReader::read(std::size_t first, std::size_t count) {
  const std::size_t elements = count * tensor_->columns();
  stored_.resize(count * tensor_->row_bytes());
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
  constexpr std::size_t kPieceElements = 1 << 16;
  const std::size_t width = tensor.columns();
  std::vector<float> values(tensor.rows() * width);
  RowReader reader(tensor, Element::kFloat32);
  for (std::size_t row = 0, count = 0; row * width < values.size(); row += count) {
    count = std::min(ceil_div(kPieceElements, width), tensor.rows() - row);
    std::memcpy(&values[row * width], reader.read(row, count), count * width * sizeof(float));
  }
  return values;
}

}  // namespace kvfork
