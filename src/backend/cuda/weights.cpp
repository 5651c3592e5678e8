#include "backend/cuda/weights.h"

#include <algorithm>

#include "backend/cuda/kernels/rows.h"
#include "base/arithmetic.h"
#include "tensor/row_reader.h"

namespace kvfork::cuda {
namespace {

// Of a tensor, at a time. This bounds the pinned memory that loading takes.
constexpr std::size_t kBlockElements = 2 << 20;

void keep(std::span<const float> values, Allocation& memory, Stream& stream) {
  memory = Allocation(Allocation::Side::kCard, values.size_bytes());
  stream.send(std::as_bytes(values), memory.data());
}

}  // namespace

CardMatrix::CardMatrix(const MatrixSource& source, WeightFormat format, Stream& stream)
    : inputs_(source.inputs()),
      output_(source.output),
      scale_(source.scale),
      limit_(source.limit),
      lookup_scale_(source.lookup_scale) {
  std::size_t rows = 0;
  for (const auto& part : source.parts) rows += source.outputs_of(*part);
  allocate(stored_element(source, format), rows);

  std::vector<float> bias(source.bias.size());
  for (std::size_t i = 0; i < bias.size(); ++i) {
    bias[row_of_output(i, rows, is_interleaved())] = source.bias[i];
  }
  stream.run_to_end([&] {
    keep(bias, bias_, stream);
    stream.zero(memory_.data(), memory_.size());
    std::size_t earlier = 0;
    for (const auto& part : source.parts) {
      place_part(*part, source.transposed, earlier, stream);
      earlier += source.outputs_of(*part);
    }
  });
}

CardMatrix::CardMatrix(const CardMatrix& whole, std::span<const Token> outputs, Stream& stream)
    : inputs_(whole.inputs_), output_(whole.output_), scale_(whole.scale_), limit_(whole.limit_) {
  allocate(whole.weights_.element, outputs.size());
  std::vector<const void*> sources;
  for (const Token token : outputs) {
    sources.push_back(whole.weights_.data + token * weights_.row_bytes());
  }
  const FloatRows words = {memory_.as<float>(), outputs.size(),
                           weights_.row_bytes() / sizeof(float)};
  stream.run_to_end([&] { queue(GatherRows{stream.upload(sources), words}, stream.queue()); });
}

void CardMatrix::allocate(Element element, std::size_t rows) {
  weights_ = {.element = element, .rows = rows, .depth = round_up(inputs_, kDepthStep)};
  memory_ = Allocation(Allocation::Side::kCard, rows * weights_.row_bytes());
  weights_.data = memory_.data();
}

void CardMatrix::place_part(const TensorSource& part, bool transposed, std::size_t earlier,
                            Stream& stream) {
  RowReader reader(part, weights_.element);
  const std::size_t block_rows = ceil_div(kBlockElements, part.columns());
  for (std::size_t first = 0; first < part.rows(); first += block_rows) {
    const std::size_t rows = std::min(block_rows, part.rows() - first);
    const std::span block(reader.read(first, rows),
                          rows * part.columns() * size_of(weights_.element));
    stream.wait();  // For the block before, which crossed while this one was read.
    queue(PlaceWeights{.block = stream.upload(block),
                       .rows = rows,
                       .columns = part.columns(),
                       .transposed = transposed,
                       .first_output = earlier + (transposed ? 0 : first),
                       .first_input = transposed ? first : 0,
                       .interleaved = is_interleaved(),
                       .matrix = weights_},
          stream.queue());
  }
}

CardNorm::CardNorm(std::span<const float> weight, std::span<const float> bias, float epsilon,
                   Stream& stream)
    : epsilon_(epsilon) {
  stream.run_to_end([&] {
    keep(weight, weight_, stream);
    keep(bias, bias_, stream);
  });
}

NormView CardNorm::view(const Norm* norm) {
  if (norm == nullptr) return {};
  const auto& own = static_cast<const CardNorm&>(*norm);
  return {own.weight_.as<float>(), own.bias_.as<float>(), own.epsilon_};
}

}  // namespace kvfork::cuda
