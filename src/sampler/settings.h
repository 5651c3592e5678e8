#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kvfork/sampling.h"
#include "kvfork/types.h"

namespace kvfork {

// Throws an InputError that names the setting, its value and its range.
void check_sampling(const Sampling& sampling, std::size_t vocab_size);

// Throws an InputError for the first id that is not in the vocabulary. `what` names the list.
void check_token_ids(std::span<const Token> ids, std::size_t vocab_size, const char* what);

// Keys a sequence's draws. Where the prefix ends and the prompt begins makes no difference.
std::uint64_t draw_key(std::uint64_t seed, std::uint32_t sample, std::span<const Token> prefix,
                       std::span<const Token> prompt);

}  // namespace kvfork
