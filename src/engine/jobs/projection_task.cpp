#include "engine/jobs/projection_task.h"

#include <utility>

#include "engine/jobs/checks.h"

namespace kvfork {

ProjectionTask::ProjectionTask(Projection projection, std::size_t partition)
    : projection_(std::move(projection)) {
  input().sequence.lease = Lease(partition);
  input().sequence.probes.assign(projection_.rows.size(), {.reads = 1});
  input().head_tokens = std::move(projection_.head_tokens);
}

void ProjectionTask::add_probe(const Sequence& /*sequence*/, std::size_t index, Batch& batch) {
  const float* hidden = &projection_.hidden[projection_.rows[index] * projection_.width];
  batch.head_rows.push_back({hidden, projection_.ask(index)});
}

void ProjectionTask::take_probe(Sequence& /*sequence*/, std::size_t index,
                                std::span<const Reduced> answers) {
  check_answer(answers.front());
  if (projection_.take) projection_.take(index, answers.front());
}

Progress ProjectionTask::progress(const Sequence& sequence, Progress /*of_tokens*/) const {
  return {.done = sequence.next_probe, .total = sequence.probes.size()};
}

}  // namespace kvfork
