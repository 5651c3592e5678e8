#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "backend/cpu/packed_matrix.h"
#include "tensor/row_reader.h"

namespace kvfork::cpu {
namespace {

using kernels::kGroupDepth;
using kernels::kLanes;
using kernels::kRotationWidth;
using kernels::Line;

// Embeddings share a large common part, which would use up the 8 bits. Any vector near it will do,
// so this is the mean of a sample.
std::vector<float> common_part(const TensorSource& embeddings) {
  const std::size_t stride = ceil_div(embeddings.rows(), 2048);
  const auto count = static_cast<float>(ceil_div(embeddings.rows(), stride));
  std::vector<float> mean(embeddings.columns());
  RowReader reader(embeddings, Element::kFloat32);
  for (std::size_t row = 0; row < embeddings.rows(); row += stride) {
    const auto* values = reinterpret_cast<const float*>(reader.read(row, 1));
    for (std::size_t k = 0; k < mean.size(); ++k) mean[k] += values[k] / count;
  }
  return mean;
}

class Int8Matrix final : public UniformMatrix {
 public:
  Int8Matrix(const Shape& shape, const Context& context)
      : UniformMatrix(shape, kernels::int8_panel_lines(shape.inputs) * sizeof(Line)),
        context_(context),
        offsets_(context.kernels.int8.weight_offset * 0x01010101U) {}

  void fill(const MatrixSource& source) {
    if (source.is_head) {  // As a task, for the pool's floating-point mode.
      context_.pool.run(
          1, [&](std::size_t, std::size_t) { mean_ = common_part(*source.parts.front()); });
    }
    take_parts(source, [&](const TensorSource& part, std::size_t earlier) {
      const std::size_t run = source.transposed ? kGroupDepth : task_rows(part);
      context_.pool.run(ceil_div(part.rows(), run), [&](std::size_t task, std::size_t /*thread*/) {
        const std::size_t count = std::min(run, part.rows() - task * run);
        if (source.transposed) {
          pack_depths(part, earlier, task * run, count);
        } else {
          pack_columns(part, earlier, task * run, count);
        }
      });
    });
  }

  const kernels::RowBlocking& blocking() const override { return context_.kernels.int8.blocking; }

  std::size_t operand_lines(std::size_t depth) const override {
    return kernels::int8_row_lines(depth, context_.kernels.int8.line_depth);
  }

  void pack_row(const float* row, std::size_t depth, Line* out, std::size_t rows) const override {
    context_.kernels.int8.pack_row(row, depth, out, rows);
  }

  const std::byte* at(std::size_t panel, std::size_t input) const override {
    return group_of(panel * kLanes, input);
  }

  void multiply(kernels::ProductBlock block, std::size_t panel, std::size_t input) const override {
    block.weights = at(panel, input);
    block.depth = round_up(block.depth, kRotationWidth);
    block.panel_bytes = panel_bytes();
    context_.kernels.int8.multiply(block);
  }

  std::span<const float> common_column() const override { return mean_; }

  void copy_column(std::size_t column, float* out) const override {
    for (std::size_t first = 0; first < inputs(); first += kGroupDepth) {
      const std::size_t count = std::min(kGroupDepth, inputs() - first);
      const std::size_t quads = round_up(count, kRotationWidth) / 4;
      const std::byte* words = group_of(column, first);
      float scale = 0;
      std::memcpy(&scale, words + quads * sizeof(Line), sizeof scale);

      std::array<float, kGroupDepth> values{};
      for (std::size_t k = 0; k < 4 * quads; ++k) {
        const auto stored = static_cast<std::uint8_t>(words[k / 4 * sizeof(Line) + k % 4]);
        values[k] = scale * static_cast<float>(static_cast<std::int8_t>(stored ^ offsets_));
      }
      for (std::size_t k = 0; k < count; k += kRotationWidth)
        context_.kernels.int8.unrotate(&values[k]);
      std::copy_n(values.data(), count, out + first);
    }
    for (std::size_t k = 0; k < mean_.size(); ++k) out[k] += mean_[k];
  }

  std::unique_ptr<PackedMatrix> select(std::span<const Token> columns) const override {
    auto selected = std::make_unique<Int8Matrix>(with_outputs(columns.size()), context_);
    selected->copy_columns(*this, columns, 4);
    selected->mean_ = mean_;
    return selected;
  }

 private:
  // A column's first word in the group that starts at this input.
  std::byte* group_of(std::size_t column, std::size_t input) const {
    return first_word(column, 4) + kernels::int8_panel_lines(input) * sizeof(Line);
  }

  // Quantises one group of a column, and spreads it over the panel.
  void put_group(std::size_t column, std::size_t input, const float* values, std::size_t count) {
    std::array<std::int8_t, kGroupDepth> integers;
    const float scale = context_.kernels.int8.quantise(values, count, integers.data());
    std::byte* words = group_of(column, input);
    const std::size_t quads = round_up(count, kRotationWidth) / 4;
    for (std::size_t quad = 0; quad < quads; ++quad) {
      std::uint32_t word = 0;
      std::memcpy(&word, &integers[4 * quad], sizeof word);
      word ^= offsets_;
      std::memcpy(words + quad * sizeof(Line), &word, sizeof word);
    }
    std::memcpy(words + quads * sizeof(Line), &scale, sizeof scale);
  }

  // Each source row becomes a column.
  void pack_columns(const TensorSource& part, std::size_t earlier, std::size_t first,
                    std::size_t count) {
    RowReader reader(part, Element::kFloat32);
    std::array<float, kGroupDepth> centred;
    for (const std::size_t end = first + count; first < end; first += count) {
      count = std::min(block_rows(part), end - first);
      const auto* rows = reinterpret_cast<const float*>(reader.read(first, count));
      for (std::size_t input = 0; input < inputs(); input += kGroupDepth) {
        const std::size_t depth = std::min(kGroupDepth, inputs() - input);
        for (std::size_t row = 0; row < count; ++row) {
          const float* values = rows + row * inputs() + input;
          if (!mean_.empty()) {
            for (std::size_t k = 0; k < depth; ++k) centred[k] = values[k] - mean_[input + k];
            values = centred.data();
          }
          put_group(shape().place(earlier + first + row), input, values, depth);
        }
      }
    }
  }

  // The source rows are one group of every column.
  void pack_depths(const TensorSource& part, std::size_t earlier, std::size_t first,
                   std::size_t count) {
    RowReader reader(part, Element::kFloat32);
    const auto* rows = reinterpret_cast<const float*>(reader.read(first, count));
    const std::size_t width = part.columns();
    std::array<float, kGroupDepth> values;
    for (std::size_t output = 0; output < width; ++output) {
      for (std::size_t k = 0; k < count; ++k) values[k] = rows[k * width + output];
      put_group(shape().place(earlier + output), first, values.data(), count);
    }
  }

  Context context_;
  std::uint32_t offsets_;    // The weights' offset, in each byte.
  std::vector<float> mean_;  // Taken out of every column of a head.
};

}  // namespace

std::unique_ptr<PackedMatrix> pack_int8(const MatrixSource& source, const Context& context) {
  auto matrix = std::make_unique<Int8Matrix>(PackedMatrix::Shape(source), context);
  matrix->fill(source);
  return matrix;
}

}  // namespace kvfork::cpu
