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

PackedMatrix::Shape::Shape(const MatrixSource& source)
    : output(source.output),
      is_exact(source.is_exact),
      alternates(source.alternates),
      scale(source.scale),
      limit(source.limit),
      lookup_scale(source.lookup_scale) {
  for (const auto& part : source.parts) {
    inputs = source.transposed ? part->rows() : part->columns();
    outputs += source.transposed ? part->columns() : part->rows();
  }
  if (is_gated(output)) outputs /= 2;
}

PackedMatrix::PackedMatrix(const Shape& shape, std::size_t panel_bytes)
    : Table(shape.inputs, shape.lookup_scale),
      shape_(shape),
      panel_bytes_(panel_bytes),
      weights_(panels() * panel_bytes) {}

PackedMatrix::Shape PackedMatrix::with_outputs(std::size_t count) const {
  Shape narrower = shape_;
  narrower.outputs = count;
  return narrower;
}

std::size_t PackedMatrix::place(std::size_t earlier, std::size_t output) const {
  const std::size_t column = earlier + output;
  if (!is_gated(shape_.output)) return column;
  const bool is_up = shape_.alternates ? column % 2 == 1 : column >= outputs();
  const std::size_t pair = shape_.alternates ? column / 2 : column - (is_up ? outputs() : 0);
  return (pair / kLanes * 2 + (is_up ? 1 : 0)) * kLanes + pair % kLanes;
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
