#include "engine/loop/active_calls.h"

#include <algorithm>
#include <utility>

#include "base/allocation.h"

namespace kvfork {

void ActiveCalls::start(Calls& calls) noexcept {
  Call& call = *calls.front();
  ++calls_started_;
  call.place = calls.begin();
  calls_.splice(calls_.end(), calls, calls.begin());
  for (Request* request : call.start_order) {
    request->call = calls_started_;
    schedule(*request);
  }
}

void ActiveCalls::schedule(Request& request) noexcept {
  if (request.outcome.has_ended) return;
  try {
    scheduler_->add(request);
  } catch (...) {
    end(request, current_error());
  }
}

void ActiveCalls::park(Request& request) noexcept {
  if (request.outcome.has_ended) return;
  scheduler_->remove(request);
  request.lease.mark_reused();  // It will be back for them.
  request.lease.reset();
  request.is_parked = true;
}

void ActiveCalls::resume(Request& request) noexcept {
  if (request.outcome.has_ended) return;
  request.is_blocked = false;
  if (std::exchange(request.is_parked, false)) schedule(request);
}

void ActiveCalls::cancel(Request& request) noexcept {
  if (request.outcome.has_ended) return;
  request.outcome.was_cancelled = true;
  end(request, nullptr);
}

void ActiveCalls::end(Request& request, std::exception_ptr error) noexcept {
  if (std::exchange(request.outcome.has_ended, true)) return;
  request.outcome.error = std::move(error);
  scheduler_->remove(request);
  request.release();
  report(request);
  for (Request& peer : request.peers) end(peer, request.outcome.error);
}

void ActiveCalls::fail_all(const std::exception_ptr& error) noexcept {
  for (const auto& call : calls_) {
    for (Request& request : call->requests) end(request, error);
  }
}

void ActiveCalls::report(Request& request) noexcept {
  if (std::exchange(request.has_update, true)) return;
  (has_updates() ? last_update_->next_update : first_update_) = &request;
  last_update_ = &request;
}

void ActiveCalls::publish(Calls& over) noexcept {
  while (has_updates()) {
    Request& request = *first_update_;
    publish(request);
    request.has_update = false;
    first_update_ = std::exchange(request.next_update, nullptr);

    Call& call = *request.owner;
    const std::size_t done = request.progress().done;
    call.progress.done += done - std::exchange(request.reported_progress, done);
    if (request.outcome.has_ended && --call.unfinished == 0)
      over.splice(over.end(), calls_, call.place);
  }
}

void ActiveCalls::publish(Request& request) noexcept {
  try {
    if (request.task->publish(request.outcome)) park(request);
  } catch (...) {
    end(request, nullptr);
    // Even if it had ended well: its last tokens are lost.
    request.outcome.error = current_error();
    request.task->publish(request.outcome);
  }
}

bool ActiveCalls::hold_up_a_pin() const {
  return std::ranges::any_of(calls_, [](const auto& call) { return call->holds_up_a_pin; });
}

}  // namespace kvfork
