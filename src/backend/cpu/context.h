// What the operations of the CPU backend share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "backend/operands.h"
#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/profile.h"
#include "base/thread_pool.h"
#include "kernels/kernels.h"

namespace kvfork::cpu {

struct Context {
  const kernels::Kernels& kernels;
  const kernels::FloatKernels& attention;
  const kernels::RowBlocking& blocking;  // Of the layers' products.
  ThreadPool& pool;
  Profile& profile;

  std::size_t in_whole_tiles(std::size_t rows) const {
    return round_up(rows, blocking.streaming_rows);
  }

  // Calls body(first, end, thread) on ranges that cover `rows`. Each is about 16,000 elements of
  // work, or as little as 2,000 if that gives every thread some.
  template <typename Body>
  void for_rows(std::size_t rows, std::size_t width, const Body& body) const {
    const std::size_t step =
        std::clamp(rows / (4 * pool.size()), ceil_div(2048, width), ceil_div(16'384, width));
    pool.run(
        ceil_div(rows, step),
        [&](std::size_t task, std::size_t thread) {
          body(task * step, std::min(rows, (task + 1) * step), thread);
        },
        ThreadPool::Order::kStretches);
  }
};

// In double, so that every C library agrees on the float.
inline float portable_sigmoid(double x) { return static_cast<float>(1 / (1 + std::exp(-x))); }

struct NormWeights final : Norm {
  std::vector<float> weight;
  std::vector<float> bias;
  float epsilon = 0;

  void apply(const kernels::Kernels& kernels, const float* x, float* out) const {
    apply(kernels, x, 0, weight.size(), out);
  }
  // With `count` of the weights, from `first` on.
  void apply(const kernels::Kernels& kernels, const float* x, std::size_t first, std::size_t count,
             float* out) const {
    kernels.norm(x, count, &weight[first], bias.empty() ? nullptr : &bias[first], epsilon, out);
  }
};

// Rows of floats, each with room for whole panels.
class Rows final : public Activations {
 public:
  // Keeps the contents only if the shape stays.
  void reshape(std::size_t rows, std::size_t width) {
    rows_ = rows;
    width_ = width;
    // An odd number of lines, so that the rows of a tile do not compete for one cache set.
    stride_ = (ceil_div(width, kernels::kLanes) | 1) * kernels::kLanes;
    floats_.reserve(rows * stride_);
  }

  std::size_t rows() const { return rows_; }
  std::size_t width() const { return width_; }
  std::size_t stride() const { return stride_; }
  float* operator[](std::size_t row) { return floats_.data() + row * stride_; }
  const float* operator[](std::size_t row) const { return floats_.data() + row * stride_; }

  // For passes that take one head from each row in turn, which the processor does not foresee.
  void prefetch(std::size_t row, std::size_t first, std::size_t count) const {
    for (std::size_t at = first; at < first + count && row < rows_; at += kernels::kLanes) {
      __builtin_prefetch((*this)[row] + at);
    }
  }
  static constexpr std::size_t kRowsAhead = 6;

 private:
  Scratch<float> floats_;
  std::size_t rows_ = 0;
  std::size_t width_ = 0;
  std::size_t stride_ = 0;
};

}  // namespace kvfork::cpu
