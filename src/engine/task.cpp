#include "engine/task.h"

#include <algorithm>

#include "base/text.h"
#include "kvfork/error.h"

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

void check_top_count(std::size_t count, std::size_t vocab_size, const char* name) {
  if (count <= vocab_size) return;
  throw InputError(
      concat(name, " is ", count, ". Choose from 0 to the vocabulary's ", vocab_size, "."));
}

void check_answer(const Reduced& answer) {
  if (answer.status == Reduced::Status::kNotFinite) {
    throw ModelError("The model's logits are not finite. Check its weights and any prefix.");
  }
  if (answer.status == Reduced::Status::kNothingToDraw) {
    throw InputError(
        "allow, logit_bias, min_new_tokens and any grammar together ban every token. Loosen one.");
  }
}

}  // namespace kvfork
