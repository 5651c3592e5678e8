#pragma once

#include <cstddef>
#include <memory>

#include "backend/operands.h"
#include "base/thread_pool.h"

namespace kvfork::cpu {

// A matrix that can be looked up.
class Table : public Matrix {
 public:
  std::size_t inputs() const { return inputs_; }
  float lookup_scale() const { return lookup_scale_; }
  // One output's weights, [inputs]: the embedding of a token or a position, not yet scaled.
  virtual void copy_column(std::size_t column, float* out) const = 0;

 protected:
  Table(std::size_t input_count, float scale) : inputs_(input_count), lookup_scale_(scale) {}

 private:
  std::size_t inputs_;
  float lookup_scale_;
};

// It takes no memory but a hash of each row, by which it notices a file that has changed.
std::unique_ptr<Table> leave_on_disk(const MatrixSource& source, ThreadPool& pool);

}  // namespace kvfork::cpu
