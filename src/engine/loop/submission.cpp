#include "engine/loop/submission.h"

#include <utility>

#include "engine/loop/runner.h"

namespace kvfork {
namespace {

bool& is_in_pin_watcher() {
  thread_local bool is_in = false;
  return is_in;
}

}  // namespace

void PinWatcher::operator()(Progress progress) const {
  if (!*watcher_) return;
  const bool was_in = std::exchange(is_in_pin_watcher(), true);
  try {
    (*watcher_)(progress);
  } catch (...) {
    is_in_pin_watcher() = was_in;
    throw;
  }
  is_in_pin_watcher() = was_in;
}

bool PinWatcher::is_running() { return is_in_pin_watcher(); }

Submission::Submission(StepLoop& loop, const Tasks& tasks, Pinning pinning)
    : loop_(&loop),
      call_(std::make_shared<Call>(tasks, std::move(pinning), loop.step_rows())),
      cancel_([call = call_](Runner& runner) {
        for (Request& request : call->requests) runner.calls().cancel(request);
      }) {
  if (tasks.empty()) {
    loop.check_open();
    return;
  }
  loop.enqueue(
      Command([calls = Calls{call_}](Runner& runner) mutable { runner.calls().start(calls); }));
}

bool Submission::is_over() const { return call_->unfinished == 0; }
Progress Submission::progress() const { return call_->progress; }

std::vector<Outcome> Submission::wait(const Watcher& watcher) const {
  for (bool has_ended = false; !has_ended;) {
    auto lock = loop_->lock();
    has_ended = loop_->wait_for(lock, kWatchInterval, [&] { return is_over(); });
    const Progress so_far = progress();
    lock.unlock();
    if (watcher) watcher(so_far);
  }
  std::vector<Outcome> outcomes;
  outcomes.reserve(call_->requests.size());
  for (const Request& request : call_->requests) outcomes.push_back(request.outcome);
  return outcomes;
}

Outcome Submission::wait_for_one(const Watcher& watcher) const {
  Outcome outcome = std::move(wait(watcher).front());
  if (outcome.error) std::rethrow_exception(outcome.error);
  return outcome;
}

Command Submission::resuming(std::vector<std::size_t> indices) const {
  if (indices.empty()) return {};
  return Command([call = call_, indices = std::move(indices)](Runner& runner) {
    for (const std::size_t index : indices) runner.calls().resume(call->requests[index]);
  });
}

void Submission::cancel() noexcept { loop_->post(std::move(cancel_)); }

void Submission::cancel(std::size_t index) {
  loop_->post(Command(
      [call = call_, index](Runner& runner) { runner.calls().cancel(call->requests[index]); }));
}

void Submission::cancel_and_wait() noexcept {
  cancel();
  auto lock = loop_->lock();
  if (!is_over()) loop_->wait_for_step(lock);
}

std::optional<std::size_t> Submission::cancel_and_pin() {
  std::optional<std::size_t> length;
  loop_->call([&](Runner& runner) {
    Request& request = call_->requests.front();
    if (request.outcome.has_ended) return;
    length = request.lease.length();
    runner.pins().keep(request);
    runner.calls().cancel(request);
  });
  return length;
}

}  // namespace kvfork
