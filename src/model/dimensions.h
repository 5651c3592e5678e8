#pragma once

#include <cstddef>

#include "formats/config.h"

namespace kvfork {

// A model's sizes, as its config gives them.
struct Dimensions {
  std::size_t vocab_size = 0;
  std::size_t context_length = 0;
  std::size_t hidden_size = 0;
  std::size_t mlp_size = 0;
  std::size_t layers = 0;
  std::size_t heads = 0;
  std::size_t kv_heads = 0;
  std::size_t head_dim = 0;
  std::size_t residual_size = hidden_size;  // Wider where the embeddings are projected.
};

// Throws a ModelError for sizes that do not fit together, or that are past the limits.
void check_dimensions(const Dimensions& dimensions, const Config& config);

}  // namespace kvfork
