#pragma once

#include <memory>

#include "tensor/tensor_source.h"

namespace kvfork {

// weight + up * down * scale in float32, made as its rows are read. `down` is [rank, in], `up` is
// [out, rank], and `weight` is [out, in], or [in, out] if `transposed`.
std::shared_ptr<const TensorSource> with_low_rank_update(std::shared_ptr<const TensorSource> weight,
                                                         const TensorSource& down,
                                                         const TensorSource& up, float scale,
                                                         bool transposed);

}  // namespace kvfork
