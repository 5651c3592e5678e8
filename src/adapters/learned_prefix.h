#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "tensor/token_states.h"

namespace kvfork {

// The virtual tokens of a PEFT adapter. Exactly one of the two vectors is filled.
struct LearnedPrefix {
  std::size_t length = 0;
  // Prompt tuning and P-tuning: input vectors, [length, hidden_size].
  std::vector<float> embeddings;
  // Prefix tuning: keys and then values, [layers, 2, kv_heads, length, head_dim].
  std::vector<float> keys_values;
};

// Throws a PrefixError, with both shapes, if the adapter does not fit a model of this shape,
// and OutOfMemory if it does not fit the machine.
LearnedPrefix read_learned_prefix(const std::filesystem::path& folder, const StateShape& shape);

}  // namespace kvfork
