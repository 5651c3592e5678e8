#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/operands.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/layout.h"
#include "kvfork/types.h"

namespace kvfork::cpu {

// Weights in the panels of kernels/layout.h, never wider than the checkpoint has them.
class PackedMatrix final : public Matrix {
 public:
  // Reads the source a few rows at a time, so that no second copy of it exists.
  PackedMatrix(const MatrixSource& source, Precision precision, ThreadPool& pool);
  // Some columns of a plain matrix without a bias.
  PackedMatrix(const PackedMatrix& whole, std::span<const Token> columns);

  Element element() const { return element_; }
  Output output() const { return output_; }
  std::size_t inputs() const { return inputs_; }
  // The width of the result: for SwiGLU, that of one part.
  std::size_t outputs() const { return outputs_; }
  std::size_t bytes() const { return weights_.size(); }

  std::size_t depth() const { return round_up(inputs_, 2); }
  std::size_t panels() const { return ceil_div(outputs_, kernels::kLanes) * panels_per_output(); }
  std::size_t panels_per_output() const { return output_ == Output::kSwiGlu ? 2 : 1; }
  std::size_t panel_bytes() const { return depth() * kernels::kLanes * size_of(element_); }
  // The weights of a panel from an even depth on.
  const std::byte* at(std::size_t panel, std::size_t k) const {
    return weights_.data() + panel * panel_bytes() + k * kernels::kLanes * size_of(element_);
  }
  const float* bias(std::size_t panel) const {
    return bias_.empty() ? nullptr : bias_.data() + panel * kernels::kLanes;
  }

  // One output's weights, [inputs]: the embedding of a token or a position.
  void copy_column(std::size_t column, float* out) const;

 private:
  // Where output `column` of a part lies, given how many outputs the earlier parts have.
  std::size_t place(std::size_t earlier, std::size_t column) const;
  void pack_part(const TensorSource& part, bool transposed, std::size_t earlier, ThreadPool& pool);
  template <typename Word>
  void put_columns(const std::byte* rows, std::size_t count, std::size_t earlier,
                   std::size_t first);
  template <typename Word>
  void put_depths(const std::byte* rows, std::size_t count, std::size_t width, std::size_t earlier,
                  std::size_t first);

  Element element_;
  Output output_;
  std::size_t inputs_;
  std::size_t outputs_ = 0;
  Memory weights_;
  std::vector<float> bias_;  // In the panels' order.
};

}  // namespace kvfork::cpu
