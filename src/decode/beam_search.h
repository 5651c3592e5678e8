#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "decode/decoder.h"
#include "kvfork/generation.h"
#include "sampler/reduction.h"

namespace kvfork {

// One prompt's beam search, in rounds: every beam is asked about and answered, and then all
// advance. A beam's best continuation keeps its number, so only the others have to move.
class BeamSearch {
 public:
  // `prompt` is what the penalties and bans see of it.
  BeamSearch(const BeamRequest& request, Decoder decoder, std::size_t vocab_size,
             std::vector<Token> prompt);

  bool is_over() const { return is_over_; }
  std::size_t max_output() const { return decoder_.max_output(); }
  std::span<const Token> output(std::size_t beam) const { return beams_[beam].path.tokens; }

  // It refers to this search, until the beam is asked about again.
  Reduction ask(std::size_t beam);
  void answer(std::size_t beam, Reduced answer) { beams_[beam].answer = std::move(answer); }
  // Returns false if bans have left nothing, running or finished.
  bool advance();
  // The best first.
  std::vector<Generation> take_finished();

 private:
  struct Path {
    std::vector<Token> tokens;
    std::vector<float> logprobs;
    float score = 0;  // kBanned marks a spare beam, which only keeps the best one company.
  };
  // What the settings do to one token's log-probability.
  struct Edit {
    bool is_banned = false;
    bool is_repeat = false;
    float bias = 0;
    std::uint32_t times_output = 0;
  };
  struct Beam {
    Path path;
    std::map<Token, Edit> edits;
    std::vector<Token> edited;  // The keys of those.
    Reduced answer;
  };
  struct Continuation {
    std::size_t beam = 0;
    TokenLogprob next;
    float score = 0;
  };

  float edited_score(float logprob, const Edit& edit) const;
  std::vector<Continuation> best_continuations() const;
  Path extended(const Continuation& continuation) const;
  float per_length(float score, std::size_t length) const;
  void place(std::span<const Continuation> running);

  Decoder decoder_;
  float length_penalty_;
  std::size_t vocab_size_;
  std::vector<Token> prompt_;
  std::vector<Token> allowed_;  // Ascending and distinct.
  std::size_t considered_;      // Continuations in each round: enough that all beams can go on.
  std::vector<Beam> beams_;
  std::vector<Path> finished_;  // The best first, by their score per length.
  bool is_over_ = false;
};

}  // namespace kvfork
