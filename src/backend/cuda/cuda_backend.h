#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/card.h"

namespace kvfork {

// `precision` is float32 or bfloat16, and the card has no problem.
std::unique_ptr<Backend> make_cuda_backend(const cuda::Card& card, Precision precision);

}  // namespace kvfork
