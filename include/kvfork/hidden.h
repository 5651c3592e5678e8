#pragma once

#include <cstddef>
#include <exception>
#include <vector>

#include "kvfork/prefix.h"

namespace kvfork {

// Asks for the states inside the model. Layers past the deepest that it names are not run.
struct HiddenRequest {
  // Positions, which count the prefix.
  struct Span {
    std::size_t first = 0;
    std::size_t end = 0;
  };

  Prompt prompt;
  // As in transformers' hidden_states: 0 is the embeddings, n the output of the nth layer, and
  // ModelInfo::layers the last one's after the final norm.
  std::vector<std::size_t> layers;
  // Each gives a row: the mean of its states, or NaNs if it has none. The cache keeps only the last
  // layer's, so the others have no states within the prefix; nor has any within imported keys.
  std::vector<Span> spans;
};

struct Hidden {
  // For each of the layers, [spans, hidden_size for the last and residual_size for the others].
  std::vector<std::vector<float>> layers;
  std::exception_ptr error;  // If set, nothing else is.
};

}  // namespace kvfork
