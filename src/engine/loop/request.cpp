#include "engine/loop/request.h"

#include <algorithm>
#include <utility>

#include "engine/loop/call.h"

namespace kvfork {

Request::Request(std::shared_ptr<Task> submitted, TaskInput input, Call& in_call)
    : Sequence(std::move(input.sequence)),
      task(std::move(submitted)),
      owner(&in_call),
      prefix_pin(std::move(input.prefix_pin)),
      source(std::move(input.source)),
      snapshot_source(std::move(input.snapshot_source)),
      true_tokens(std::move(input.true_tokens)),
      head_tokens(std::move(input.head_tokens)),
      first_token(input.first_token),
      prompt_length(size()) {
  logits_per_read = head_tokens.size();
  needs_final_state = in_call.pinning.id != 0;
}

RowInput Request::row_input(std::size_t position) const {
  if (first_token && position == prefix_length) return *first_token;
  const bool is_private = tokens[position] < kNoToken;
  if (is_private && true_tokens && position < true_tokens->size()) return (*true_tokens)[position];
  return task->row_input(*this, position);
}

Progress Request::progress() const {
  const std::size_t start = std::min(prefix_length, prompt_length);
  return task->progress(*this, {.done = std::clamp(seen, start, prompt_length) - start,
                                .total = prompt_length - start});
}

std::size_t Request::note_turn(std::size_t found, std::size_t reached) {
  const std::size_t cached = std::max(std::min(found, prompt_length), seen) - seen;
  outcome.cached_tokens += cached;
  seen = std::max(seen, reached);
  return cached;
}

void Request::release() noexcept {
  lease = Lease();
  tokens = std::vector<Token>();
  prefix_pin = nullptr;
  source = nullptr;
  snapshot_source = nullptr;
  true_tokens = nullptr;
  head = nullptr;
}

}  // namespace kvfork
