#include "engine/loop/active_calls.h"

#include <algorithm>
#include <utility>

#include "base/allocation.h"

namespace kvfork {

void Roster::start(Calls& calls) noexcept {
  Call& call = *calls.front();
  call.number = ++calls_started_;
  call.in_roster = calls.begin();
  calls_.splice(calls_.end(), calls, calls.begin());
  for (Task* task : call.start_order) {
    task->call = call.number;
    schedule(*task);
  }
}

void Roster::schedule(Task& task) noexcept {
  try {
    scheduler_->add(task);
  } catch (...) {
    end(task, current_error());
  }
}

void Roster::park(Task& task) noexcept {
  if (task.has_ended) return;
  scheduler_->remove(task);
  task.lease.mark_reused();  // It will be back for them.
  task.lease.reset();
  task.is_parked_ = true;
}

void Roster::resume(Task& task) noexcept {
  if (task.has_ended) return;
  task.is_blocked = false;
  if (std::exchange(task.is_parked_, false)) schedule(task);
}

void Roster::cancel(Task& task) noexcept {
  if (task.has_ended) return;
  task.was_cancelled = true;
  end(task, nullptr);
}

void Roster::end(Task& task, std::exception_ptr error) noexcept {
  if (std::exchange(task.has_ended, true)) return;
  task.error = std::move(error);
  scheduler_->remove(task);
  // Its call may live long after it.
  task.lease = Lease();
  task.tokens = std::vector<Token>();
  task.stem_hold = nullptr;
  task.source = nullptr;
  report(task);
}

void Roster::fail_all(const std::exception_ptr& error) noexcept {
  for (const auto& call : calls_) {
    for (const auto& task : call->tasks) end(*task, error);
  }
}

void Roster::report(Task& task) noexcept {
  if (std::exchange(task.has_news_, true)) return;
  (has_news() ? last_news_->next_news_ : first_news_) = &task;
  last_news_ = &task;
}

void Roster::publish(Calls& over) noexcept {
  while (has_news()) {
    Task& task = *first_news_;
    publish(task);
    task.has_news_ = false;
    first_news_ = std::exchange(task.next_news_, nullptr);

    Call& call = *task.owner;
    const std::size_t done = task.progress().done;
    call.progress.done += done - std::exchange(task.reported_progress_, done);
    if (task.has_ended && --call.unfinished == 0) over.splice(over.end(), calls_, call.in_roster);
  }
}

void Roster::publish(Task& task) noexcept {
  try {
    if (task.publish()) park(task);
  } catch (...) {
    end(task, nullptr);
    task.error = current_error();  // Even if it had ended well: its last tokens are lost.
    task.publish();
  }
}

bool Roster::has_call_after(std::uint64_t number, std::thread::id caller) const {
  return std::ranges::any_of(
      calls_, [&](const auto& call) { return call->number > number && call->caller == caller; });
}

}  // namespace kvfork
