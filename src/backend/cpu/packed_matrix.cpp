#include "backend/cpu/packed_matrix.h"

#include <cstring>

namespace kvfork::cpu {

using kernels::kLanes;

std::size_t block_rows(const TensorSource& tensor) {
  return round_up(ceil_div(32'768, tensor.columns()), kLanes);
}

std::size_t task_rows(const TensorSource& tensor) {
  return round_up(ceil_div(1 << 20, tensor.columns()), block_rows(tensor));
}

PackedMatrix::Shape::Shape(const MatrixSource& source) : output(source.output) {
  for (const auto& part : source.parts) {
    inputs = source.transposed ? part->rows() : part->columns();
    outputs += source.transposed ? part->columns() : part->rows();
  }
  if (output == Output::kSwiGlu) outputs /= 2;
}

PackedMatrix::PackedMatrix(const Shape& shape, std::size_t panel_bytes)
    : shape_(shape), panel_bytes_(panel_bytes), weights_(panels() * panel_bytes) {}

std::size_t PackedMatrix::place(std::size_t earlier, std::size_t output) const {
  if (shape_.output != Output::kSwiGlu) return earlier + output;
  return (output / kLanes * 2 + (earlier > 0 ? 1 : 0)) * kLanes + output % kLanes;
}

void PackedMatrix::copy_columns(const PackedMatrix& whole, std::span<const Token> columns,
                                std::size_t word_bytes) {
  for (std::size_t column = 0; column < columns.size(); ++column) {
    const std::byte* from = whole.first_word(columns[column], word_bytes);
    std::byte* to = first_word(column, word_bytes);
    for (std::size_t line = 0; line < panel_bytes_; line += kLanes * word_bytes) {
      std::memcpy(to + line, from + line, word_bytes);
    }
  }
}

}  // namespace kvfork::cpu
