#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "kvfork/generation.h"
#include "sampler/reduction.h"

namespace kvfork {

// The rules of one generating row: what to ask of the logits, and when to end. It keeps no state,
// so it answers for a guessed continuation as it would for the real one.
class Decoder {
 public:
  // `end_tokens` must outlive it. `room` is how many tokens the context has left.
  Decoder(const GenerationRequest& request, std::span<const Token> end_tokens, std::size_t room,
          std::uint64_t key);

  std::size_t max_output() const { return max_output_; }

  // For the token that follows `output`. It refers to both spans, and to this decoder.
  Reduction ask(std::span<const Token> prompt, std::span<const Token> output) const;
  std::optional<FinishReason> ending(std::span<const Token> output) const;

 private:
  Sampling sampling_;
  std::span<const Token> end_tokens_;  // Empty if they are ignored.
  std::size_t min_output_;
  std::size_t max_output_;
  std::size_t top_logprobs_;
  std::uint64_t key_;
};

}  // namespace kvfork
