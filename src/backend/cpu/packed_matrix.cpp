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
    : inputs(source.inputs()),
      output(source.output),
      alternates(source.alternates),
      scale(source.scale),
      limit(source.limit),
      lookup_scale(source.lookup_scale) {
  for (const auto& part : source.parts) outputs += source.outputs_of(*part);
  if (is_gated(output)) outputs /= 2;
}

std::size_t PackedMatrix::Shape::place(std::size_t index) const {
  if (!is_gated(output)) return index;
  const bool is_up = alternates ? index % 2 == 1 : index >= outputs;
  const std::size_t pair = alternates ? index / 2 : index - (is_up ? outputs : 0);
  return (pair / kLanes * 2 + (is_up ? 1 : 0)) * kLanes + pair % kLanes;
}

PackedMatrix::PackedMatrix(const Shape& shape)
    : Table(shape.inputs, shape.lookup_scale), shape_(shape) {}

PackedMatrix::Shape PackedMatrix::with_outputs(std::size_t count) const {
  Shape narrower = shape_;
  narrower.outputs = count;
  return narrower;
}

void UniformMatrix::copy_columns(const UniformMatrix& whole, std::span<const Token> columns,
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
