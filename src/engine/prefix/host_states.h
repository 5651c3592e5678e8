// States as callers have them: float32 arrays in transformers' layout.
#pragma once

#include <cstddef>
#include <span>

#include "engine/loop/task.h"
#include "kvfork/prefix.h"
#include "tensor/token_states.h"

namespace kvfork {

// Throws InputError unless these are finite vectors of this width.
void check_embeddings(std::span<const float> embeddings, std::size_t width);

// Checks and copies the keys and values. Their hidden states are zeros.
StateSource host_states(std::span<const LayerKeysValues> layers, std::size_t length,
                        const StateShape& shape);

// Writes the keys and values of `states`, which begin at position `first`, into `out`:
// [layers, 2, kv_heads, length, head_dim].
void spread_keys_values(const TokenStates& states, const StateShape& shape, std::size_t first,
                        std::size_t length, std::span<float> out);

}  // namespace kvfork
