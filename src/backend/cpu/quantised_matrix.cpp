#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/quantised_span.h"
#include "tensor/quantised.h"
#include "tensor/row_reader.h"

namespace kvfork::cpu {
namespace {

using kernels::kLanes;
using kernels::Line;

// Of one panel, up to an input that starts a span, or to its end.
std::size_t panel_bytes(Element element, std::size_t depth) {
  if (!is_quantised(element)) return depth * kLanes * size_of(element);
  return kernels::quantised_panel_lines(quantisation_of(element), depth) * sizeof(Line);
}

// The parts of a fused product differ in their formats, so each panel has its own. Some may be
// floats, and so is one whose columns disagree.
class QuantisedMatrix final : public PackedMatrix {
 public:
  QuantisedMatrix(const Shape& shape, const std::vector<Element>& elements, bool in_int8,
                  const kernels::Kernels& kernels)
      : PackedMatrix(shape),
        kernels_(&kernels),
        in_int8_(in_int8),
        in_floats_(!in_int8 || !std::ranges::all_of(elements, is_quantised)) {
    std::size_t offset = 0;
    for (const Element element : elements) {
      panels_.push_back({element, offset});
      offset += panel_bytes(element, inputs());
    }
    weights_ = Memory(offset);
  }

  static std::vector<Element> elements_of(const MatrixSource& source) {
    const Shape shape(source);
    std::vector<std::optional<Element>> found(shape.panels());
    std::size_t earlier = 0;
    for (const auto& part : source.parts) {
      const Element own = part->element();
      for (std::size_t row = 0, rows = part->rows(); row < rows; ++row) {
        std::optional<Element>& panel = found[shape.place(earlier + row) / kLanes];
        panel = panel.value_or(own) == own ? own : Element::kFloat32;
      }
      earlier += part->rows();
    }
    std::vector<Element> elements(found.size());
    std::ranges::transform(found, elements.begin(), [](auto each) { return each.value(); });
    return elements;
  }

  void fill(const MatrixSource& source, ThreadPool& pool) {
    take_parts(source, [&](const TensorSource& part, std::size_t earlier) {
      const std::size_t run = task_rows(part);
      pool.run(
          ceil_div(part.rows(), run),
          [&](std::size_t task, std::size_t /*thread*/) {
            pack_rows(part, earlier, task * run, std::min(part.rows(), (task + 1) * run));
          },
          ThreadPool::Order::kStretches);
    });
  }

  std::size_t bytes() const override { return weights_.size(); }

  const kernels::RowBlocking& blocking() const override {
    return in_floats_ ? kernels_->float32.blocking : kernels_->int8.quantised.blocking;
  }

  // A tile has its integers, and then its floats.
  std::size_t operand_lines(std::size_t depth) const override {
    return integer_lines(depth) + (in_floats_ ? depth / kLanes : 0);
  }

  void pack_row(const float* row, std::size_t depth, Line* out, std::size_t rows) const override {
    if (in_int8_) kernels_->int8.quantised.pack_row(row, depth, out, rows);
    if (in_floats_) kernels_->float32.pack_row(row, depth, out + integer_lines(depth) * rows, rows);
  }

  const std::byte* at(std::size_t panel, std::size_t input) const override {
    return span_at(panel, input);
  }

  void multiply(kernels::ProductBlock block, std::size_t panel, std::size_t input) const override {
    const std::byte* const next = block.next;
    for (const std::size_t end = panel + block.panels; panel < end; panel += block.panels) {
      const Element element = panels_[panel].element;
      block.panels = 1;
      while (panel + block.panels < end && panels_[panel + block.panels].element == element) {
        ++block.panels;
      }
      block.weights = at(panel, input);
      block.panel_bytes = panel_bytes(element, inputs());
      block.next = panel + block.panels < end ? at(panel + block.panels, input) : next;
      if (!is_quantised(element)) {
        multiply_floats(block, element);
      } else if (in_int8_) {
        kernels_->int8.quantised.multiply(block, quantisation_of(element));
      } else {
        kernels_->multiply_widened(block, quantisation_of(element));
      }
      block.sums += block.panels * block.rows;
    }
  }

  // These two are for a table or a head, which has one part.
  void copy_column(std::size_t column, float* out) const override {
    for_spans([&](std::size_t input, std::size_t count) {
      dequantise(panels_.front().element, get(column, input, count), count, out + input);
    });
  }

  std::unique_ptr<PackedMatrix> select(std::span<const Token> columns) const override {
    const Shape narrower = with_outputs(columns.size());
    auto selected = std::make_unique<QuantisedMatrix>(
        narrower, std::vector(narrower.panels(), panels_.front().element), in_int8_, *kernels_);
    for (std::size_t column = 0; column < columns.size(); ++column) {
      for_spans([&](std::size_t input, std::size_t count) {
        selected->put(get(columns[column], input, count), column, input, count);
      });
    }
    return selected;
  }

 private:
  struct Panel {
    Element element;
    std::size_t offset;
  };

  std::size_t integer_lines(std::size_t depth) const {
    return in_int8_ ? depth / kGroupWeights : 0;
  }

  std::byte* span_at(std::size_t panel, std::size_t input) const {
    return weights_.data() + panels_[panel].offset + panel_bytes(panels_[panel].element, input);
  }

  template <typename Visit>
  void for_spans(const Visit& visit) const {
    for (std::size_t input = 0; input < inputs(); input += kSpanWeights) {
      visit(input, std::min(kSpanWeights, inputs() - input));
    }
  }

  Span get(std::size_t column, std::size_t input, std::size_t count) const {
    return get_span(quantisation_of(panels_[column / kLanes].element),
                    span_at(column / kLanes, input), column % kLanes, count);
  }

  void put(const Span& span, std::size_t column, std::size_t input, std::size_t count) {
    put_span(quantisation_of(panels_[column / kLanes].element), span, count,
             span_at(column / kLanes, input), column % kLanes);
  }

  void pack_rows(const TensorSource& part, std::size_t earlier, std::size_t first,
                 std::size_t end) {
    const Element element = part.element();
    RowReader reader(part, element);
    for (std::size_t count = 0; first < end; first += count) {
      count = std::min(block_rows(part), end - first);
      const std::byte* row = reader.read(first, count);
      for (std::size_t i = 0; i < count; ++i, row += part.row_bytes()) {
        const std::size_t column = shape().place(earlier + first + i);
        if (!is_quantised(panels_[column / kLanes].element)) {
          put_floats(row, element, column);
          continue;
        }
        for_spans([&](std::size_t input, std::size_t weights) {
          put(decode_span(element, row + bytes_of(element, input), weights), column, input,
              weights);
        });
      }
    }
  }

  void put_floats(const std::byte* row, Element from, std::size_t column) {
    const Element to = panels_[column / kLanes].element;
    const std::size_t size = size_of(to);
    std::vector<std::byte> floats(inputs() * size);
    convert(row, from, floats.data(), to, inputs());
    std::byte* const panel = span_at(column / kLanes, 0);
    for (std::size_t k = 0; k < inputs(); ++k) {
      std::memcpy(panel + kernels::panel_index(to, inputs(), k, column % kLanes) * size,
                  &floats[k * size], size);
    }
  }

  // Where a tile's floats begin depends on its height, so the tiles go one by one.
  void multiply_floats(const kernels::ProductBlock& block, Element element) const {
    for (std::size_t panel = 0; panel < block.panels; ++panel) {
      for (std::size_t row = 0; row < block.rows; row += block.tile_rows) {
        kernels::ProductBlock tile = block;
        tile.rows = tile.tile_rows = std::min(block.tile_rows, block.rows - row);
        tile.operand +=
            row / block.tile_rows * block.tile_stride + integer_lines(block.depth) * tile.rows;
        tile.weights += panel * block.panel_bytes;
        tile.panels = 1;
        tile.sums += panel * block.rows + row;
        kernels_->float32.multiply(tile, element);
      }
    }
  }

  const kernels::Kernels* kernels_;
  // What the operand holds.
  bool in_int8_;
  bool in_floats_;
  std::vector<Panel> panels_;
  Memory weights_;
};

}  // namespace

std::unique_ptr<PackedMatrix> pack_quantised(const MatrixSource& source, Arithmetic arithmetic,
                                             const Context& context) {
  auto matrix = std::make_unique<QuantisedMatrix>(PackedMatrix::Shape(source),
                                                  QuantisedMatrix::elements_of(source),
                                                  arithmetic == Arithmetic::kInt8, context.kernels);
  matrix->fill(source, context.pool);
  return matrix;
}

}  // namespace kvfork::cpu
