#pragma once

#include <cstddef>

#include "engine/loop/task.h"
#include "engine/prefix/prompt.h"
#include "kvfork/scoring.h"

namespace kvfork {

// Throws if the request is wrong.
CheckedPrompt check_request(Engine& engine, const ScoreRequest& request);

// Reads the cached hidden state before each of its tokens.
class ScoreTask final : public Task {
 public:
  ScoreTask(const CheckedPrompt& prompt, const ScoreRequest& request);

  // Once it has ended.
  Score take_result(const Outcome& outcome);

 private:
  void add_probe(const Sequence& sequence, std::size_t index, Batch& batch) override;
  void take_probe(Sequence& sequence, std::size_t index, std::span<const Reduced> answers) override;
  Progress progress(const Sequence& sequence, Progress of_tokens) const override;

  void record(const Reduced& answer);

  std::vector<Token> targets_;  // The token that each probe predicts. The last probe may have none.
  ScoreRequest asked_;          // Without its prompt.
  std::size_t vocab_size_;
  Score score_;
};

}  // namespace kvfork
