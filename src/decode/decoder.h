#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvfork/generation.h"
#include "sampler/reduction.h"

namespace kvfork {

// The rules of one generating sequence: what to ask of the logits, and when to end. It keeps no
// state, so it answers for a guessed continuation as it would for the real one.
class Decoder {
 public:
  // `end_tokens` and `rules` must outlive it. `room` is how many tokens the context has left.
  Decoder(const GenerationRequest& request, std::span<const Token> end_tokens,
          const GenerationRules& rules, std::size_t room, std::uint64_t key);

  std::size_t max_output() const { return max_output_; }
  const Sampling& sampling() const { return sampling_; }
  std::span<const Token> end_tokens() const { return end_tokens_; }
  bool ends_with(Token token) const;
  // False if ask() gives the same for any prompt.
  bool reads_prompt() const;

  // For the token that follows `output`. It refers to both spans, to `banned`, which it fills, and
  // to this decoder.
  Reduction ask(std::span<const Token> prompt, std::span<const Token> output,
                std::vector<Token>& banned) const;
  std::optional<FinishReason> ending(std::span<const Token> output) const;

 private:
  Sampling sampling_;
  std::span<const Token> end_tokens_;  // Empty if they are ignored.
  std::vector<Token> early_bans_;      // Until there are min_output_ tokens.
  const GenerationRules* rules_;
  std::size_t min_output_;
  std::size_t max_output_;
  std::size_t top_logprobs_;
  std::uint64_t key_;
};

}  // namespace kvfork
