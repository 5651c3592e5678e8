#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "tensor/tensor_source.h"

namespace kvfork {

// up * down * scale
struct LowRankUpdate {
  std::size_t rank = 0;
  float scale = 1;
  std::vector<float> down;  // [rank, in]
  std::vector<float> up;    // [out, rank]
};

// weight + update in float32, made as its rows are read. `weight` is [out, in], or [in, out] if
// `transposed`.
std::shared_ptr<const TensorSource> with_low_rank_update(std::shared_ptr<const TensorSource> weight,
                                                         const LowRankUpdate& update,
                                                         bool transposed);

// The updates of a stack of experts, laid out as PEFT saves them.
struct StackedUpdate {
  std::size_t experts = 1;
  LowRankUpdate all;  // `down` is [experts, rank, in], and `up` is [out, rank, experts].

  // Of `count` outputs of one expert.
  LowRankUpdate slice(std::size_t expert, std::size_t first_output, std::size_t count) const;
};

}  // namespace kvfork
