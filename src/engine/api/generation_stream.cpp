#include "engine/api/generation_stream.h"

#include <new>
#include <utility>
#include <vector>

#include "base/allocation.h"
#include "base/text.h"
#include "engine/jobs/generation_task.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

GenerationTask& generating(Task* task) { return static_cast<GenerationTask&>(*task); }

GenerationTask& task_at(const Call& call, std::size_t row) {
  if (row >= call.tasks.size()) {
    throw InputError(
        concat("There is no row ", row, ": the stream has ", call.tasks.size(), " rows."));
  }
  return generating(call.tasks[row].get());
}

Command resuming(const Submission& submission, std::vector<Task*> tasks) {
  if (tasks.empty()) return {};
  return Command([owner = submission.call(), tasks = std::move(tasks)](Runner& runner) {
    for (Task* task : tasks) runner.roster().resume(*task);
  });
}

}  // namespace

GenerationStream::GenerationStream(std::unique_ptr<State> state) : state_(std::move(state)) {}
GenerationStream::GenerationStream(GenerationStream&&) noexcept = default;
GenerationStream& GenerationStream::operator=(GenerationStream&&) noexcept = default;
GenerationStream::~GenerationStream() = default;

std::vector<Generation> GenerationStream::poll(std::chrono::milliseconds timeout) try {
  Call& call = state_->call();
  auto lock = state_->loop().lock();
  state_->loop().wait_for(lock, timeout,
                          [&] { return !call.news.empty() || call.unfinished == 0; });

  // All that allocates comes first, so that a poll that fails loses nothing.
  std::vector<Task*> parked;
  for (Task* task : call.news) {
    if (generating(task).is_far_ahead()) parked.push_back(task);
  }
  Command resume = resuming(state_->submission, std::move(parked));
  std::vector<Generation> parts;
  parts.reserve(call.news.size());

  for (Task* task : call.news) parts.push_back(generating(task).take_unread());
  call.news.clear();
  lock.unlock();
  state_->loop().post(std::move(resume));
  return parts;
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

bool GenerationStream::done() const {
  const auto lock = state_->loop().lock();
  return state_->call().unfinished == 0 && state_->call().news.empty();
}

Progress GenerationStream::progress() const {
  const auto lock = state_->loop().lock();
  return state_->call().progress;
}

std::size_t GenerationStream::generated_tokens() const {
  const auto lock = state_->loop().lock();
  return state_->call().generated_tokens;
}

void GenerationStream::guide(std::size_t row, TokenMask mask) try {
  GenerationTask& task = task_at(state_->call(), row);
  Command resume = resuming(state_->submission, {&task});
  {
    const auto lock = state_->loop().lock();
    task.guide(std::move(mask));
  }
  state_->loop().post(std::move(resume));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void GenerationStream::cancel(std::size_t row) try {
  Task& task = task_at(state_->call(), row);
  state_->loop().post(Command([owner = state_->submission.call(), &task](Runner& runner) {
    runner.roster().cancel(task);
  }));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void GenerationStream::cancel() { state_->submission.cancel(); }

}  // namespace kvfork
