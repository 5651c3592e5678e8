#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kvfork/pending.h"
#include "kvfork/types.h"

namespace kvfork {

// A candidate runs within one step. Score a longer one as a text.
inline constexpr std::size_t kMaxCandidateTokens = 512;

struct Candidate {
  // It follows the text's tokens 0..position. -1 is straight after the prefix.
  std::ptrdiff_t position = 0;
  std::vector<Token> tokens;
};

// What Model::branch found, a row for each candidate. It holds nothing of the cache: logits are
// made from the hidden states when they are asked for, by the model, which must still be open.
class Branches {
 public:
  struct State;
  explicit Branches(std::shared_ptr<const State> state);

  std::size_t size() const;
  std::span<const Candidate> candidates() const;
  // log p(candidate | what precedes it): its tokens' log-probabilities, summed in double.
  std::span<const float> logprobs() const;
  // The final normalised state after each candidate, [size(), hidden_size].
  std::span<const float> hidden() const;

  // Fills `out`, [rows, tokens or the whole vocabulary], with the logits of the next token. Only
  // the given tokens' are computed.
  void next_logits(std::span<const std::size_t> rows, std::optional<std::span<const Token>> tokens,
                   std::span<float> out, const Watcher& watcher = {}) const;
  // The same, normalised over the whole vocabulary.
  void next_logprobs(std::span<const std::size_t> rows,
                     std::optional<std::span<const Token>> tokens, std::span<float> out,
                     const Watcher& watcher = {}) const;
  // The likeliest next tokens, [size(), count].
  std::vector<TokenLogprob> next_top(std::size_t count, const Watcher& watcher = {}) const;
  Pending<std::vector<TokenLogprob>> start_next_top(std::size_t count) const;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace kvfork
