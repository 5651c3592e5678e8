#include "backend/cpu/packed_matrix.h"

#include <algorithm>

#include <cstdint>
#include <cstring>
#include <functional>

namespace kvfork::cpu {
namespace {

using kernels::kLanes;
using kernels::panel_index;

Element stored_element(const MatrixSource& source, Precision precision) {
  if (precision != Precision::kFloat32 && !source.lookup_only) return Element::kBFloat16;
  const Element first = source.parts.front()->element();
  const auto agrees = [&](const auto& part) { return part->element() == first; };
  return std::ranges::all_of(source.parts, agrees) ? first : Element::kFloat32;
}

template <typename Word, typename Widen>
void gather(const std::byte* weights, Element type, std::size_t depth, std::size_t column,
            std::span<float> out, Widen widen) {
  const auto* words = reinterpret_cast<const Word*>(weights);
  for (std::size_t k = 0; k < out.size(); ++k) {
    out[k] = widen(words[panel_index(type, depth, k, column)]);
  }
}

}  // namespace

PackedMatrix::PackedMatrix(const MatrixSource& source, Precision precision, ThreadPool& pool)
    : element_(stored_element(source, precision)),
      output_(source.output),
      inputs_(source.transposed ? source.parts.front()->rows() : source.parts.front()->columns()) {
  const auto width_of = [&](const TensorSource& part) {
    return source.transposed ? part.columns() : part.rows();
  };
  for (const auto& part : source.parts) outputs_ += width_of(*part);
  outputs_ /= panels_per_output();
  weights_ = Memory(panels() * panel_bytes());
  if (!source.bias.empty()) bias_.resize(panels() * kLanes);

  std::size_t earlier = 0;
  for (const auto& part : source.parts) {
    pack_part(*part, source.transposed, earlier, pool);
    for (std::size_t column = 0; column < width_of(*part) && !bias_.empty(); ++column) {
      bias_[place(earlier, column)] = source.bias[earlier + column];
    }
    earlier += width_of(*part);
  }
}

PackedMatrix::PackedMatrix(const PackedMatrix& whole, std::span<const Token> columns)
    : element_(whole.element_),
      output_(Output::kPlain),
      inputs_(whole.inputs_),
      outputs_(columns.size()),
      weights_(panels() * panel_bytes()) {
  // A panel is a stack of lines, in each of which a column owns one word.
  const std::size_t word = element_ == Element::kFloat16 ? 2 : 4;
  for (std::size_t column = 0; column < columns.size(); ++column) {
    const std::byte* from = whole.at(columns[column] / kLanes, 0) + columns[column] % kLanes * word;
    std::byte* to = weights_.data() + column / kLanes * panel_bytes() + column % kLanes * word;
    for (std::size_t line = 0; line < panel_bytes(); line += kLanes * word) {
      std::memcpy(to + line, from + line, word);
    }
  }
}

void PackedMatrix::copy_column(std::size_t column, float* out) const {
  const std::span<float> row(out, inputs_);
  if (element_ == Element::kFloat32) {
    gather<float>(weights_.data(), Element::kFloat32, depth(), column, row, std::identity());
  } else if (element_ == Element::kFloat16) {
    gather<std::uint16_t>(weights_.data(), Element::kFloat16, depth(), column, row, from_float16);
  } else {
    gather<std::uint16_t>(weights_.data(), Element::kBFloat16, depth(), column, row, from_bfloat16);
  }
}

std::size_t PackedMatrix::place(std::size_t earlier, std::size_t column) const {
  if (output_ != Output::kSwiGlu) return earlier + column;
  return (column / kLanes * 2 + (earlier > 0 ? 1 : 0)) * kLanes + column % kLanes;
}

void PackedMatrix::pack_part(const TensorSource& part, bool transposed, std::size_t earlier,
                             ThreadPool& pool) {
  const std::size_t width = part.columns();
  // Blocks that stay in the second-level cache, in runs that give a thread whole huge pages to
  // fill.
  const std::size_t block = round_up(ceil_div(32'768, width), kLanes);
  const std::size_t run = block * ceil_div(1 << 20, block * width);

  pool.run(ceil_div(part.rows(), run), [&](std::size_t task, std::size_t /*thread*/) {
    std::vector<std::byte> read(block * width * size_of(part.element()));
    std::vector<std::byte> converted(part.element() == element_ ? 0 : block * width * 4);
    const std::byte* rows = converted.empty() ? read.data() : converted.data();

    const std::size_t end = std::min(part.rows(), (task + 1) * run);
    for (std::size_t first = task * run; first < end; first += block) {
      const std::size_t count = std::min(block, end - first);
      part.read_rows(first, count, read.data());
      if (!converted.empty()) {
        convert(read.data(), part.element(), converted.data(), element_, count * width);
      }
      if (!all_finite(rows, element_, count * width)) throw_not_finite(part);
      if (transposed && element_ == Element::kFloat32) {
        put_depths<std::uint32_t>(rows, count, width, earlier, first);
      } else if (transposed) {
        put_depths<std::uint16_t>(rows, count, width, earlier, first);
      } else if (element_ == Element::kFloat16) {
        put_columns<std::uint16_t>(rows, count, earlier, first);
      } else {
        put_columns<std::uint32_t>(rows, count, earlier, first);
      }
    }
  });
}

// Each source row becomes a column. A Word is what a column owns of a line: one element, or a pair
// of bfloat16s.
template <typename Word>
void PackedMatrix::put_columns(const std::byte* rows, std::size_t count, std::size_t earlier,
                               std::size_t first) {
  const std::size_t row_bytes = inputs_ * size_of(element_);
  const std::size_t words = row_bytes / sizeof(Word);
  constexpr std::size_t kChunk = 128;  // Lines that stay in the first-level cache while they fill.
  for (std::size_t begin = 0; begin <= words; begin += kChunk) {
    const std::size_t end = std::min(words, begin + kChunk);
    for (std::size_t row = 0; row < count; ++row) {
      const std::size_t column = place(earlier, first + row);
      const std::byte* from = rows + row * row_bytes;
      std::byte* to =
          weights_.data() + column / kLanes * panel_bytes() + column % kLanes * sizeof(Word);
      for (std::size_t word = begin; word < end; ++word) {
        std::memcpy(to + word * kLanes * sizeof(Word), from + word * sizeof(Word), sizeof(Word));
      }
      if (end == words && row_bytes % sizeof(Word) != 0) {  // Half a pair.
        std::memcpy(to + words * kLanes * sizeof(Word), from + words * sizeof(Word), 2);
      }
    }
  }
}

// Each source row is one depth of every column. A Word is one element.
template <typename Word>
void PackedMatrix::put_depths(const std::byte* rows, std::size_t count, std::size_t width,
                              std::size_t earlier, std::size_t first) {
  const auto* from = reinterpret_cast<const Word*>(rows);
  auto* to = reinterpret_cast<Word*>(weights_.data());
  for (std::size_t column = 0; column < width; ++column) {
    const std::size_t placed = place(earlier, column);
    for (std::size_t k = 0; k < count; ++k) {
      to[panel_index(element_, depth(), first + k, placed)] = from[k * width + column];
    }
  }
}

}  // namespace kvfork::cpu
