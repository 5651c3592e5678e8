#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/card.h"

namespace kvfork {

// What its backends answer, known before a card is opened.
bool cuda_supports(Feature feature);

// The card has no problem.
std::unique_ptr<Backend> make_cuda_backend(const cuda::Card& card, const Formats& formats);

}  // namespace kvfork
