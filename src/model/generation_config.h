// What a model's folder says about generating. Its sampling defaults are not read: a call's own
// settings are all that shape its distribution and its length.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "formats/config.h"
#include "kvfork/generation.h"

namespace kvfork {

// The ids under `key`, but for those that this vocabulary cannot produce.
std::vector<Token> read_tokens(const Config& config, const std::string& key, std::size_t vocab_size,
                               std::size_t most = Config::kMaxListItems);

GenerationRules read_generation_rules(const Config& config, std::size_t vocab_size);

}  // namespace kvfork
