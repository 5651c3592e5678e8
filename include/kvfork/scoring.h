#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "kvfork/prefix.h"
#include "kvfork/types.h"

namespace kvfork {

// Ids that many rows may share. Null means that there is no such set.
using TokenSet = std::shared_ptr<const std::vector<Token>>;

// Asks about the model's distribution before each of a prompt's tokens, from `first` on.
struct ScoreRequest {
  // Its last token is only predicted, unless `after_last` is set, so it may lie just past the
  // context.
  Prompt prompt;
  std::size_t first = 0;
  // Also describes the distribution after the last token.
  bool after_last = false;

  // How many of the likeliest tokens to report, and among which ids, ascending.
  std::size_t top_logprobs = 0;
  TokenSet top_among;
  // Ascending ids whose total probability is wanted.
  TokenSet mass_of;
  bool entropy = false;
  bool ranks = false;
  // The logit lens: predicts from the state after this many layers, and runs no more of them.
  std::optional<std::size_t> layer;
  // With `after_last`: keeps that distribution, or its entries for `next_among` in their order.
  bool next_logprobs = false;
  TokenSet next_among;
};

// A first token with nothing before it, or only keys that have no hidden states, has NaNs, is not
// greedy, and has an empty list.
struct Score {
  // One for each scored token.
  std::vector<float> logprobs;
  std::vector<bool> is_greedy;

  // One for each distribution: so one more with `after_last`. Empty unless asked for.
  std::vector<std::vector<TokenLogprob>> top_logprobs;
  std::vector<float> log_masses;
  std::vector<float> entropies;  // In nats.

  // How many tokens of the prefix and prompt this row needed and did not have to compute.
  std::size_t cached_tokens = 0;
  std::exception_ptr error;  // If set, nothing else is.

  // For each scored token, if asked for: from 1, ties going to the lower id. 0 goes with a NaN.
  std::vector<std::uint32_t> ranks;
  std::vector<float> next_logprobs;
};

}  // namespace kvfork
