#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "base/memory.h"
#include "engine/loop/engine.h"
#include "engine/loop/task.h"
#include "kvfork/branches.h"

namespace kvfork {

struct Branches::State {
  std::shared_ptr<Engine> engine;
  std::vector<Candidate> candidates;
  std::vector<float> logprobs;
  Scratch<float> hidden;  // [candidates, hidden_size]
};

// A text whose candidates run as transient rows. Each position has one probe that reads the
// text's own state, for every candidate's first token, and then a probe for each candidate.
class BranchTask final : public Task {
 public:
  // Throws if the text or a candidate is wrong. `is_second_pass` is as in Sequence.
  BranchTask(std::shared_ptr<Engine> engine, const Prompt& text, std::vector<Candidate> candidates,
             bool is_second_pass);

  // Once it has succeeded.
  std::shared_ptr<const Branches::State> result() const { return result_; }

 private:
  void add_probe(const Sequence& sequence, std::size_t index, Batch& batch) override;
  void take_probe(Sequence& sequence, std::size_t index, std::span<const Reduced> answers) override;
  Progress progress(const Sequence& sequence, Progress of_tokens) const override;

  void add_probes(std::size_t prefix_size);

  std::shared_ptr<Branches::State> result_;
  std::vector<std::size_t> order_;   // The candidates, by position.
  std::vector<Token> first_tokens_;  // In that order.
  // By probe: the range of order_ that it serves.
  std::vector<std::pair<std::size_t, std::size_t>> ranges_;
};

}  // namespace kvfork
