#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "kvfork/types.h"

namespace kvfork {

// How a row picks its next token. The defaults are greedy. The settings apply in the order of the
// fields, with the meaning that they have in transformers.
struct Sampling {
  // Added to the logits of these tokens. Minus infinity bans a token.
  std::vector<std::pair<Token, float>> logit_bias;
  // Counts the prefix, the prompt and the output. 1 is off.
  float repetition_penalty = 1;
  // These two count the output alone, as in the OpenAI API.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  // When set, no other token is picked.
  std::optional<std::vector<Token>> allow;

  // 0 is greedy, with ties going to the lower id. The filters below need a temperature.
  float temperature = 0;
  int top_k = 0;
  double top_p = 1;
  double min_p = 0;

  // A draw depends on the seed, every id of the prefix and prompt, `sample` and the step, and on
  // nothing else. With no seed, each row takes a fresh one.
  std::optional<std::uint64_t> seed;
  std::uint32_t sample = 0;
};

}  // namespace kvfork
