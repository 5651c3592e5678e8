#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvfork/prefix.h"
#include "kvfork/sampling.h"
#include "kvfork/types.h"

namespace kvfork {

// Token t may be drawn if bit t % 32 of word t / 32 is set. It has a word for every 32 tokens of
// the vocabulary, rounded up.
using TokenMask = std::shared_ptr<const std::vector<std::uint32_t>>;

// What a model's generation_config.json lays down for every row, under the same names. Bans leave
// log-probabilities as they are.
struct GenerationRules {
  std::vector<Token> suppress_tokens;
  std::vector<Token> begin_suppress_tokens;   // Banned as a row's first token.
  std::vector<std::vector<Token>> bad_words;  // A word's last token is banned after its others.
  std::size_t no_repeat_ngram_size = 0;       // 0 is off.
  // For a caller that has the text: the engine does not look for them.
  std::vector<std::string> stop_strings;
  // If not empty, why every request to generate is refused.
  std::string problem;
};

struct GenerationRequest {
  Prompt prompt;
  // A row also ends when the context is full.
  std::size_t max_new_tokens = 256;
  // End tokens are banned until this many tokens are out.
  std::size_t min_new_tokens = 0;
  // An end token is then a token like any other.
  bool ignore_eos = false;
  // How many of the likeliest tokens to report at each step.
  std::size_t top_logprobs = 0;
  Sampling sampling;
  // repetition_penalty and the model's bans see the prefix and prompt from this position on. Set it
  // to the length of a document that the output should be free to quote.
  std::size_t penalty_start = 0;
  // Guesses tokens from the row's own text and checks several a step. It changes only the time.
  bool draft = true;
  // If set, the row is guided: this limits its first token, and GenerationStream::guide() each
  // later one. Log-probabilities stay those of the raw distribution.
  TokenMask mask;
  // If false, the row comes as one part when it ends: it neither wakes its reader before that, nor
  // waits for it. A guided row always comes in parts.
  bool in_parts = true;
  // Those at which the caller will cancel the row. min_new_tokens bans them as it does end tokens.
  std::vector<Token> stop_tokens;
};

enum class FinishReason : std::uint8_t { kStop, kLength, kCancelled, kError };

// A row's output, or the part of it that is new since the last poll.
struct Generation {
  std::size_t row = 0;
  std::vector<Token> tokens;  // An end token is included.
  std::vector<float> logprobs;
  std::vector<std::vector<TokenLogprob>> top_logprobs;  // Empty unless asked for.
  // How many tokens of the prefix and prompt this row did not have to compute.
  std::size_t cached_tokens = 0;
  std::optional<FinishReason> finish_reason;  // Set on a row's last part.
  std::exception_ptr error;                   // Set with kError.
};

inline constexpr std::size_t kMaxBeams = 128;

// Beam search, as transformers does it. Bias and penalties change log-probabilities, not logits.
struct BeamRequest {
  // It has no temperature, mask or top_logprobs.
  GenerationRequest row;
  std::size_t beams = 4;
  // Finished outputs are compared by their score over their length to this power.
  float length_penalty = 1;
};

struct Beams {
  // The best first. There is one for each beam, unless bans leave fewer.
  std::vector<Generation> best;
  std::exception_ptr error;  // If set, nothing else is.
};

// Rows that are being generated. A row that is far ahead of its reader waits for it. Destroying the
// stream cancels them.
class GenerationStream {
 public:
  struct State;
  explicit GenerationStream(std::unique_ptr<State> state);
  GenerationStream(GenerationStream&&) noexcept;
  GenerationStream& operator=(GenerationStream&&) noexcept;
  ~GenerationStream();

  // Returns what is new, at most one part a row, waiting up to `timeout` for there to be any.
  std::vector<Generation> poll(std::chrono::milliseconds timeout);
  // Whether poll() would return at once.
  bool ready() const;
  // Whether the last part of every row has been polled.
  bool done() const;
  // Prompt tokens that are in the cache, of all the rows' prompt tokens. Prefixes do not count.
  Progress progress() const;
  // How many tokens all the rows have drawn, polled or not.
  std::size_t generated_tokens() const;

  // Gives a guided row the mask for the token after the one that was last polled. Meanwhile that
  // one goes through the layers, so a prompt mask costs no time. A row whose mask is late waits,
  // while the others run. Throws if the row has its mask already.
  void guide(std::size_t row, TokenMask mask);

  // A cancelled row stops within a step, and ends with kCancelled unless it had already ended.
  void cancel(std::size_t row);
  void cancel();

 private:
  std::unique_ptr<State> state_;
};

}  // namespace kvfork
