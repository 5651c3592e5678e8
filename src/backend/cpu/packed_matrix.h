#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "backend/cpu/context.h"
#include "backend/cpu/table.h"
#include "backend/formats.h"
#include "base/memory.h"
#include "kvfork/types.h"

namespace kvfork::cpu {

// Weights in the panels of kernels/layout.h. Each number format says how they and the activations
// are packed and multiplied. A source is read a few rows at a time, so no second copy of it exists.
class PackedMatrix : public Table {
 public:
  struct Shape {
    explicit Shape(const MatrixSource& source);

    std::size_t panels_per_output() const { return is_gated(output) ? 2 : 1; }
    std::size_t panels() const { return ceil_div(outputs, kernels::kLanes) * panels_per_output(); }
    // The column that takes one of the outputs of all the parts.
    std::size_t place(std::size_t index) const;

    std::size_t inputs;
    std::size_t outputs = 0;  // The width of the result: if it is gated, half of the columns.
    // As in the source.
    Output output;
    bool alternates;
    float scale;
    float limit;
    float lookup_scale;
  };

  const Shape& shape() const { return shape_; }
  std::size_t outputs() const { return shape_.outputs; }
  std::size_t panels_per_output() const { return shape_.panels_per_output(); }
  std::size_t panels() const { return shape_.panels(); }
  const float* bias(std::size_t panel) const {
    return bias_.empty() ? nullptr : bias_.data() + panel * kernels::kLanes;
  }

  virtual std::size_t bytes() const = 0;
  virtual const kernels::RowBlocking& blocking() const = 0;
  // The Lines that this many inputs take in one row of an operand.
  virtual std::size_t operand_lines(std::size_t depth) const = 0;
  virtual void pack_row(const float* row, std::size_t depth, kernels::Line* out,
                        std::size_t rows) const = 0;
  // The weights of a panel from an input on, which is a multiple of kGroupDepth.
  virtual const std::byte* at(std::size_t panel, std::size_t input) const = 0;
  // Gives the block its weights from there on, pads its depth, and multiplies.
  virtual void multiply(kernels::ProductBlock block, std::size_t panel,
                        std::size_t input) const = 0;
  // What was taken out of every column of a head, [inputs]; or nothing. Its product with a row
  // belongs to each of that row's outputs.
  virtual std::span<const float> common_column() const { return {}; }

  // Some outputs of a matrix that has neither a gate nor a bias.
  virtual std::unique_ptr<PackedMatrix> select(std::span<const Token> columns) const = 0;

 protected:
  explicit PackedMatrix(const Shape& shape);

  Shape with_outputs(std::size_t count) const;

  // Takes the bias, and calls pack(part, the outputs of the parts before it) for each part.
  template <typename Pack>
  void take_parts(const MatrixSource& source, const Pack& pack) {
    if (!source.bias.empty()) bias_.resize(panels() * kernels::kLanes);
    std::size_t earlier = 0;
    for (const auto& part : source.parts) {
      pack(*part, earlier);
      const std::size_t width = source.outputs_of(*part);
      for (std::size_t column = 0; column < width && !bias_.empty(); ++column) {
        bias_[shape_.place(earlier + column)] = source.bias[earlier + column];
      }
      earlier += width;
    }
  }

 private:
  Shape shape_;
  std::vector<float> bias_;  // In the panels' order.
};

// One whose panels all have one format.
class UniformMatrix : public PackedMatrix {
 public:
  std::size_t bytes() const override { return weights_.size(); }

 protected:
  UniformMatrix(const Shape& shape, std::size_t panel_bytes)
      : PackedMatrix(shape), panel_bytes_(panel_bytes), weights_(panels() * panel_bytes) {}

  // A panel is a stack of lines, in each of which a column owns one word. This is its first.
  std::byte* first_word(std::size_t column, std::size_t word_bytes) const {
    return weights_.data() + column / kernels::kLanes * panel_bytes_ +
           column % kernels::kLanes * word_bytes;
  }
  std::size_t panel_bytes() const { return panel_bytes_; }
  void copy_columns(const UniformMatrix& whole, std::span<const Token> columns,
                    std::size_t word_bytes);

 private:
  std::size_t panel_bytes_;
  Memory weights_;
};

// Rows of a source to read at once, which stay in the second-level cache; and rows a task, which
// give a thread whole huge pages to fill.
std::size_t block_rows(const TensorSource& tensor);
std::size_t task_rows(const TensorSource& tensor);

// In float32, float16 or bfloat16: never wider than the checkpoint has them.
std::unique_ptr<PackedMatrix> pack_floats(const MatrixSource& source, WeightFormat format,
                                          Arithmetic arithmetic, const Context& context);
std::unique_ptr<PackedMatrix> pack_int8(const MatrixSource& source, const Context& context);
// For a source with a quantised part, whose weights stay as they are. It is not transposed.
std::unique_ptr<PackedMatrix> pack_quantised(const MatrixSource& source, Arithmetic arithmetic,
                                             const Context& context);

}  // namespace kvfork::cpu
