#include "decode/decoder.h"

#include <algorithm>

#include "decode/bans.h"

namespace kvfork {

Decoder::Decoder(const GenerationRequest& request, std::span<const Token> end_tokens,
                 const GenerationRules& rules, std::size_t room, std::uint64_t key)
    : sampling_(request.sampling),
      end_tokens_(request.ignore_eos ? std::span<const Token>() : end_tokens),
      early_bans_(request.stop_tokens),
      rules_(&rules),
      min_output_(request.min_new_tokens),
      max_output_(std::min(request.max_new_tokens, room)),
      top_logprobs_(request.top_logprobs),
      key_(key) {
  early_bans_.insert(early_bans_.end(), end_tokens_.begin(), end_tokens_.end());
}

bool Decoder::ends_with(Token token) const { return std::ranges::count(end_tokens_, token) > 0; }

bool Decoder::reads_prompt() const {
  return sampling_.repetition_penalty != 1 || !rules_->bad_words.empty() ||
         rules_->no_repeat_ngram_size > 0;
}

Reduction Decoder::ask(std::span<const Token> prompt, std::span<const Token> output,
                       std::vector<Token>& banned) const {
  banned.clear();
  if (output.size() < min_output_) banned = early_bans_;
  add_bans(*rules_, prompt, output, banned);
  return {.draw = Draw{&sampling_, prompt, output, banned, key_}, .top = top_logprobs_};
}

std::optional<FinishReason> Decoder::ending(std::span<const Token> output) const {
  if (!output.empty() && ends_with(output.back())) return FinishReason::kStop;
  if (output.size() >= max_output_) return FinishReason::kLength;
  return std::nullopt;
}

}  // namespace kvfork
