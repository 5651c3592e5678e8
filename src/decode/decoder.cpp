#include "decode/decoder.h"

#include <algorithm>

namespace kvfork {

Decoder::Decoder(const GenerationRequest& request, std::span<const Token> end_tokens,
                 std::size_t room, std::uint64_t key)
    : sampling_(request.sampling),
      end_tokens_(request.ignore_eos ? std::span<const Token>() : end_tokens),
      min_output_(request.min_new_tokens),
      max_output_(std::min(request.max_new_tokens, room)),
      top_logprobs_(request.top_logprobs),
      key_(key) {}

Reduction Decoder::ask(std::span<const Token> prompt, std::span<const Token> output) const {
  const auto banned = output.size() < min_output_ ? end_tokens_ : std::span<const Token>();
  return {.draw = Draw{&sampling_, prompt, output, banned, key_}, .top = top_logprobs_};
}

std::optional<FinishReason> Decoder::ending(std::span<const Token> output) const {
  if (!output.empty() && std::ranges::find(end_tokens_, output.back()) != end_tokens_.end()) {
    return FinishReason::kStop;
  }
  if (output.size() >= max_output_) return FinishReason::kLength;
  return std::nullopt;
}

}  // namespace kvfork
