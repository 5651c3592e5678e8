#include "engine/generation_stream.h"

#include <algorithm>
#include <iterator>
#include <random>
#include <utility>

#include "base/text.h"
#include "engine/generation_task.h"
#include "engine/row_errors.h"
#include "sampler/keyed_random.h"

namespace kvfork {
namespace {

GenerationTask& task_at(const Call& call, std::size_t row) {
  if (row >= call.tasks.size()) {
    throw InputError(
        concat("There is no row ", row, ": the stream has ", call.tasks.size(), " rows."));
  }
  return static_cast<GenerationTask&>(*call.tasks[row]);
}

}  // namespace

GenerationStream::State::State(std::shared_ptr<Engine> owner,
                               const std::vector<GenerationRequest>& requests)
    : engine(std::move(owner)), call(std::make_shared<Call>()) {
  std::random_device entropy;
  const std::uint64_t seed = std::uniform_int_distribution<std::uint64_t>()(entropy);
  for_each_row(requests.size(), [&](std::size_t row) {
    call->tasks.push_back(
        std::make_unique<GenerationTask>(*engine, requests[row], row, extend_key(seed, row)));
  });
  engine->loop().submit(call);
}

GenerationStream::State::~State() { engine->cancel(call); }

GenerationStream::GenerationStream(std::unique_ptr<State> state) : state_(std::move(state)) {}
GenerationStream::GenerationStream(GenerationStream&&) noexcept = default;
GenerationStream& GenerationStream::operator=(GenerationStream&&) noexcept = default;
GenerationStream::~GenerationStream() = default;

std::vector<Generation> GenerationStream::poll(std::chrono::milliseconds timeout) {
  StepLoop& loop = state_->engine->loop();
  Call& call = *state_->call;
  std::vector<Generation> parts;
  std::vector<Task*> parked;
  {
    auto lock = loop.lock();
    loop.wait_for(lock, timeout, [&] { return !call.news.empty() || call.unfinished == 0; });
    for (Task* task : std::exchange(call.news, {})) {
      auto& row = static_cast<GenerationTask&>(*task);
      if (row.is_far_ahead()) parked.push_back(task);
      parts.push_back(row.take_unread());
    }
  }
  if (!parked.empty()) {
    loop.post([owner = state_->call, parked = std::move(parked)](Runner& runner) {
      for (Task* task : parked) runner.resume(*task);
    });
  }
  return parts;
}

bool GenerationStream::done() const {
  const auto lock = state_->engine->loop().lock();
  return state_->call->unfinished == 0 && state_->call->news.empty();
}

Progress GenerationStream::progress() const {
  const auto lock = state_->engine->loop().lock();
  return state_->call->progress;
}

std::size_t GenerationStream::generated_tokens() const {
  const auto lock = state_->engine->loop().lock();
  return state_->call->generated_tokens;
}

void GenerationStream::guide(std::size_t row, TokenMask mask) {
  StepLoop& loop = state_->engine->loop();
  GenerationTask& task = task_at(*state_->call, row);
  {
    const auto lock = loop.lock();
    task.guide(std::move(mask));
  }
  loop.post([owner = state_->call, &task](Runner& runner) { runner.resume(task); });
}

void GenerationStream::cancel(std::size_t row) {
  Task& task = task_at(*state_->call, row);
  state_->engine->loop().post(
      [owner = state_->call, &task](Runner& runner) { runner.cancel(task); });
}

void GenerationStream::cancel() { state_->engine->cancel(state_->call); }

std::vector<Generation> collect(GenerationStream& stream, std::size_t rows,
                                const Watcher& watcher) {
  std::vector<Generation> results(rows);
  while (!stream.done()) {
    for (Generation& part : stream.poll(kWatchInterval)) {
      if (part.error) rethrow_for_row(part.error, part.row, rows);
      Generation& whole = results[part.row];
      whole.row = part.row;
      std::ranges::copy(part.tokens, std::back_inserter(whole.tokens));
      std::ranges::copy(part.logprobs, std::back_inserter(whole.logprobs));
      std::ranges::move(part.top_logprobs, std::back_inserter(whole.top_logprobs));
      whole.cached_tokens = part.cached_tokens;
      whole.finish_reason = part.finish_reason;
    }
    if (watcher) watcher(stream.progress());
  }
  return results;
}

}  // namespace kvfork
