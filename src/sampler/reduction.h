// What may be asked of one row of logits, and the answer. Plain data, so that any device can reduce
// logits where they are made.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvfork/sampling.h"
#include "kvfork/types.h"

namespace kvfork {

// Picks a next token.
struct Draw {
  const Sampling* sampling = nullptr;
  std::span<const Token> prompt;  // What the penalties count.
  std::span<const Token> output;
  std::span<const Token> banned;
  std::uint64_t key = 0;  // From draw_key(). With output.size(), it decides the random number.
  std::span<const std::uint32_t> mask;  // The words of a TokenMask. Empty allows every token.
};

// Spans must outlive the step. Every id in them is in the vocabulary.
struct Reduction {
  std::optional<Draw> draw;
  // The likeliest tokens, ties going to the lower id; among `top_among` alone, if that is set.
  std::size_t top = 0;
  std::optional<std::span<const Token>> top_among;  // Ascending and distinct.
  // Tokens whose logits are wanted.
  std::span<const Token> chosen;
  // If not empty, receives every logit.
  std::span<float> all_logits;
  // Distinct tokens whose total probability is wanted.
  std::span<const Token> mass_of;
  bool entropy = false;
  bool rank = false;  // Of the first of `chosen`.
};

// Turns a logit into a log-probability. Generating and scoring both go through it.
struct Normaliser {
  float peak = 0;
  float log_mass = 0;  // log(sum(exp(logit - peak)))

  float logprob(float logit) const { return (logit - peak) - log_mass; }
};

struct Reduced {
  enum class Status : std::uint8_t {
    kOk,
    kNotFinite,     // A logit is NaN, infinite or vast (about 1e17). Nothing else is set.
    kNothingToDraw  // The settings ban every token.
  };

  Status status = Status::kOk;
  Normaliser normaliser;
  Token greedy = 0;  // The likeliest token of the raw distribution.
  TokenLogprob drawn;
  std::vector<TokenLogprob> top;
  std::vector<float> chosen_logits;
  float log_mass = 0;
  float entropy = 0;       // In nats.
  std::uint32_t rank = 0;  // From 1, in the order of `top`.
};

}  // namespace kvfork
