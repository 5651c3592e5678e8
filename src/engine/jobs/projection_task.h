#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "engine/loop/task.h"

namespace kvfork {

// Hidden states that lie outside the cache, and what to make of their logits. Both functions get an
// index into `rows`, and run on the step thread.
struct Projection {
  std::span<const float> hidden;  // [any number of rows, width]
  std::size_t width = 0;
  std::span<const std::size_t> rows;
  std::vector<Token> head_tokens;  // As in TaskInput.
  std::function<Reduction(std::size_t)> ask;
  std::function<void(std::size_t, const Reduced&)> take;  // May be empty.
};

// A sequence of no tokens, with a probe for each row. What the projection refers to must last
// until it has ended, or been cancelled.
class ProjectionTask final : public Task {
 public:
  ProjectionTask(Projection projection, std::size_t partition);

 private:
  void add_probe(const Sequence& sequence, std::size_t index, Batch& batch) override;
  void take_probe(Sequence& sequence, std::size_t index, std::span<const Reduced> answers) override;
  Progress progress(const Sequence& sequence, Progress of_tokens) const override;

  Projection projection_;
};

}  // namespace kvfork
