#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>

#include "backend/cpu/packed_matrix.h"
#include "backend/formats.h"
#include "tensor/row_reader.h"

namespace kvfork::cpu {
namespace {

using kernels::kLanes;
using kernels::kOperandDepthStep;
using kernels::panel_index;

class FloatMatrix final : public UniformMatrix {
 public:
  FloatMatrix(const Shape& shape, Element element, const kernels::FloatKernels& products)
      : UniformMatrix(shape, round_up(shape.inputs, kOperandDepthStep) * kLanes * size_of(element)),
        element_(element),
        products_(&products) {}

  void fill(const MatrixSource& source, ThreadPool& pool) {
    take_parts(source, [&](const TensorSource& part, std::size_t earlier) {
      const std::size_t run = task_rows(part);
      pool.run(ceil_div(part.rows(), run), [&](std::size_t task, std::size_t /*thread*/) {
        pack_rows(part, source.transposed, earlier, task * run,
                  std::min(part.rows(), (task + 1) * run));
      });
    });
  }

  const kernels::RowBlocking& blocking() const override { return products_->blocking; }

  std::size_t operand_lines(std::size_t depth) const override {
    return round_up(depth, kOperandDepthStep) / products_->line_depth;
  }

  void pack_row(const float* row, std::size_t depth, kernels::Line* out,
                std::size_t rows) const override {
    products_->pack_row(row, depth, out, rows);
  }

  const std::byte* at(std::size_t panel, std::size_t input) const override {
    return first_word(panel * kLanes, 0) + input * kLanes * size_of(element_);
  }

  void multiply(kernels::ProductBlock block, std::size_t panel, std::size_t input) const override {
    block.weights = at(panel, input);
    block.depth = round_up(block.depth, 2);
    block.panel_bytes = panel_bytes();
    products_->multiply(block, element_);
  }

  void copy_column(std::size_t column, float* out) const override {
    if (element_ == Element::kFloat32) {
      gather<Element::kFloat32, float>(column, out, std::identity());
    } else if (element_ == Element::kFloat16) {
      gather<Element::kFloat16, std::uint16_t>(column, out, from_float16);
    } else {
      gather<Element::kBFloat16, std::uint16_t>(column, out, from_bfloat16);
    }
  }

  std::unique_ptr<PackedMatrix> select(std::span<const Token> columns) const override {
    auto selected =
        std::make_unique<FloatMatrix>(with_outputs(columns.size()), element_, *products_);
    selected->copy_columns(*this, columns, element_ == Element::kFloat16 ? 2 : 4);
    return selected;
  }

 private:
  std::size_t depth() const { return round_up(inputs(), kOperandDepthStep); }

  template <Element kElement, typename Stored, typename Widen>
  void gather(std::size_t column, float* out, Widen widen) const {
    const auto* stored = reinterpret_cast<const Stored*>(first_word(0, 0));
    for (std::size_t k = 0; k < inputs(); ++k) {
      out[k] = widen(stored[panel_index(kElement, depth(), k, column)]);
    }
  }

  void pack_rows(const TensorSource& part, bool transposed, std::size_t earlier, std::size_t first,
                 std::size_t end) {
    RowReader reader(part, element_);
    for (std::size_t count = 0; first < end; first += count) {
      count = std::min(block_rows(part), end - first);
      const std::byte* rows = reader.read(first, count);
      if (transposed && element_ == Element::kFloat32) {
        put_depths<std::uint32_t>(rows, count, part.columns(), earlier, first);
      } else if (transposed) {
        put_depths<std::uint16_t>(rows, count, part.columns(), earlier, first);
      } else if (element_ == Element::kFloat16) {
        put_columns<2>(rows, count, earlier, first);
      } else {
        put_columns<4>(rows, count, earlier, first);
      }
    }
  }

  // Each source row becomes a column. Its word is one element, or a pair of bfloat16s.
  template <std::size_t kWordBytes>
  void put_columns(const std::byte* rows, std::size_t count, std::size_t earlier,
                   std::size_t first) {
    const std::size_t row_bytes = inputs() * size_of(element_);
    const std::size_t words = row_bytes / kWordBytes;
    constexpr std::size_t kLines =
        128;  // Lines that stay in the first-level cache while they fill.
    for (std::size_t begin = 0; begin <= words; begin += kLines) {
      const std::size_t end = std::min(words, begin + kLines);
      for (std::size_t row = 0; row < count; ++row) {
        const std::byte* from = rows + row * row_bytes;
        std::byte* to = first_word(shape().place(earlier + first + row), kWordBytes);
        for (std::size_t word = begin; word < end; ++word) {
          std::memcpy(to + word * kLanes * kWordBytes, from + word * kWordBytes, kWordBytes);
        }
        if (end == words && row_bytes % kWordBytes != 0) {  // Half a pair.
          std::memcpy(to + words * kLanes * kWordBytes, from + words * kWordBytes, 2);
        }
      }
    }
  }

  // Each source row is one depth of every column.
  template <typename Stored>
  void put_depths(const std::byte* rows, std::size_t count, std::size_t width, std::size_t earlier,
                  std::size_t first) {
    const auto* from = reinterpret_cast<const Stored*>(rows);
    auto* to = reinterpret_cast<Stored*>(first_word(0, 0));
    for (std::size_t output = 0; output < width; ++output) {
      const std::size_t column = shape().place(earlier + output);
      for (std::size_t k = 0; k < count; ++k) {
        to[panel_index(element_, depth(), first + k, column)] = from[k * width + output];
      }
    }
  }

  Element element_;
  const kernels::FloatKernels* products_;
};

}  // namespace

std::unique_ptr<PackedMatrix> pack_floats(const MatrixSource& source, WeightFormat format,
                                          Arithmetic arithmetic, const Context& context) {
  const Element element = stored_element(source, format);
  const bool rounds = arithmetic != Arithmetic::kFloat32 && element == Element::kBFloat16;
  auto matrix =
      std::make_unique<FloatMatrix>(PackedMatrix::Shape(source), element,
                                    rounds ? context.kernels.bfloat16 : context.kernels.float32);
  matrix->fill(source, context.pool);
  return matrix;
}

}  // namespace kvfork::cpu
