#pragma once

#include <cmath>
#include <cstddef>

#include "backend/cuda/kernels/folds.cuh"
#include "backend/cuda/kernels/views.h"

namespace kvfork::cuda {

// The threads that share a row.
struct WholeBlock {
  __device__ static std::size_t index() { return threadIdx.x; }
  __device__ static std::size_t size() { return blockDim.x; }
  __device__ static float sum(float value) { return fold_block<Sum>(value); }
};

struct OneWarp {
  __device__ static std::size_t index() { return lane_index(); }
  __device__ static std::size_t size() { return kWarpLanes; }
  __device__ static float sum(float value) { return fold_lanes<Sum>(value); }
};

// A row, seen through a norm. All of the Team's threads construct it together.
template <typename Team>
class Normalised {
 public:
  __device__ Normalised(const float* row, std::size_t width, NormView norm)
      : row_(row), norm_(norm) {
    if (norm.weight == nullptr) return;
    const auto count = static_cast<float>(width);
    if (norm.bias != nullptr) {
      float sum = 0;
      for (std::size_t i = Team::index(); i < width; i += Team::size()) sum += row[i];
      mean_ = Team::sum(sum) / count;
    }
    float squares = 0;
    for (std::size_t i = Team::index(); i < width; i += Team::size()) {
      squares = std::fma(row[i] - mean_, row[i] - mean_, squares);
    }
    scale_ = 1 / std::sqrt(Team::sum(squares) / count + norm.epsilon);
  }

  __device__ float operator[](std::size_t i) const {
    if (norm_.weight == nullptr) return row_[i];
    const float scaled = (row_[i] - mean_) * scale_ * norm_.weight[i];
    return norm_.bias != nullptr ? scaled + norm_.bias[i] : scaled;
  }

 private:
  const float* row_;
  NormView norm_;
  float mean_ = 0;
  float scale_ = 1;
};

}  // namespace kvfork::cuda
