#include "engine/loop/task.h"

#include <algorithm>

namespace kvfork {

Progress Task::progress() const {
  const std::size_t start = std::min(stem_length, prompt_length);
  return {.done = std::clamp(seen_, start, prompt_length) - start, .total = prompt_length - start};
}

std::size_t Task::note_turn(std::size_t found, std::size_t reached) {
  const std::size_t cached = std::max(std::min(found, prompt_length), seen_) - seen_;
  cached_tokens += cached;
  seen_ = std::max(seen_, reached);
  return cached;
}

HeadRow::Cached Task::hidden_at(std::size_t position) const {
  return {.page = lease.pages()[position / kPageTokens], .slot = position % kPageTokens};
}

}  // namespace kvfork
