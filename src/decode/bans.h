#pragma once

#include <span>
#include <vector>

#include "kvfork/generation.h"

namespace kvfork {

// Appends the tokens that the rules do not let follow `prompt` and `output`, some perhaps twice.
void add_bans(const GenerationRules& rules, std::span<const Token> prompt,
              std::span<const Token> output, std::vector<Token>& banned);

}  // namespace kvfork
