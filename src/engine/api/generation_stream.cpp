#include "engine/api/generation_stream.h"

#include <new>
#include <utility>
#include <vector>

#include "base/allocation.h"
#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

void check_index(std::size_t index, std::size_t count) {
  if (index < count) return;
  throw InputError(concat("There is no row ", index, ": the stream has ", count, " rows."));
}

}  // namespace

GenerationStream::GenerationStream(std::unique_ptr<State> state) : state_(std::move(state)) {}
GenerationStream::GenerationStream(GenerationStream&&) noexcept = default;
GenerationStream& GenerationStream::operator=(GenerationStream&&) noexcept = default;
GenerationStream::~GenerationStream() = default;

std::vector<Generation> GenerationStream::poll(std::chrono::milliseconds timeout) try {
  const Submission& submission = state_->submission;
  std::vector<std::size_t>& unread = state_->outbox->unread;
  auto lock = state_->loop().lock();
  state_->loop().wait_for(lock, timeout, [&] { return state_->is_ready(); });

  // All that allocates comes first, so that a poll that fails loses nothing.
  std::vector<std::size_t> parked;
  for (const std::size_t index : unread) {
    if (state_->tasks[index]->is_far_ahead()) parked.push_back(index);
  }
  Command resume = submission.resuming(std::move(parked));
  std::vector<Generation> parts;
  parts.reserve(unread.size());

  for (const std::size_t index : unread) parts.push_back(state_->tasks[index]->take_unread());
  unread.clear();
  lock.unlock();
  state_->loop().post(std::move(resume));
  return parts;
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

bool GenerationStream::ready() const {
  const auto lock = state_->loop().lock();
  return state_->is_ready();
}

bool GenerationStream::done() const {
  const auto lock = state_->loop().lock();
  return state_->submission.is_over() && state_->outbox->unread.empty();
}

Progress GenerationStream::progress() const {
  const auto lock = state_->loop().lock();
  return state_->submission.progress();
}

std::size_t GenerationStream::generated_tokens() const {
  const auto lock = state_->loop().lock();
  return state_->outbox->generated_tokens;
}

void GenerationStream::guide(std::size_t row, TokenMask mask) try {
  check_index(row, state_->tasks.size());
  Command resume = state_->submission.resuming({row});
  {
    const auto lock = state_->loop().lock();
    state_->tasks[row]->guide(std::move(mask));
  }
  state_->loop().post(std::move(resume));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void GenerationStream::cancel(std::size_t row) try {
  check_index(row, state_->tasks.size());
  state_->submission.cancel(row);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void GenerationStream::cancel() { state_->submission.cancel(); }

}  // namespace kvfork
