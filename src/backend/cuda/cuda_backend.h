#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/card.h"

namespace kvfork {

// The card has no problem.
std::unique_ptr<Backend> make_cuda_backend(const cuda::Card& card, const Formats& formats);

}  // namespace kvfork
