#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "tensor/tensor_source.h"

namespace kvfork {

// A matrix whose row i is row order[i] of `source`.
std::shared_ptr<const TensorSource> reordered_rows(std::shared_ptr<const TensorSource> source,
                                                   std::span<const std::size_t> order);
// A matrix of `count` neighbouring rows.
std::shared_ptr<const TensorSource> some_rows(std::shared_ptr<const TensorSource> source,
                                              std::size_t first, std::size_t count);

}  // namespace kvfork
