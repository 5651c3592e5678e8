#pragma once

#include <cstdint>
#include <exception>

#include "engine/loop/call.h"
#include "scheduler/scheduler.h"

namespace kvfork {

// The calls in flight. It takes their requests into and out of the scheduler, and tells their
// callers what has happened. A request that it has no memory for ends with that error, so nothing
// here fails.
class ActiveCalls {
 public:
  explicit ActiveCalls(Scheduler& scheduler) : scheduler_(&scheduler) {}
  ActiveCalls(const ActiveCalls&) = delete;
  ActiveCalls& operator=(const ActiveCalls&) = delete;

  // Takes the call, which has requests, from the front of `calls`.
  void start(Calls& calls) noexcept;

  // These four do nothing to a request that has ended.
  // A parked request's work stays in the cache, as long as there is room.
  void park(Request& request) noexcept;
  void resume(Request& request) noexcept;
  void cancel(Request& request) noexcept;
  void end(Request& request, std::exception_ptr error) noexcept;
  void fail_all(const std::exception_ptr& error) noexcept;

  // Marks the request for the next publish().
  void report(Request& request) noexcept;
  bool has_updates() const { return first_update_ != nullptr; }
  // Under the loop's mutex: shows callers the updates. Moves the calls that are over to `over`.
  void publish(Calls& over) noexcept;

  // Whether a PinWatcher made one of them.
  bool hold_up_a_pin() const;

 private:
  void schedule(Request& request) noexcept;
  void publish(Request& request) noexcept;

  Scheduler* scheduler_;
  Calls calls_;
  std::uint64_t calls_started_ = 0;
  // A list through the requests themselves.
  Request* first_update_ = nullptr;
  Request* last_update_ = nullptr;
};

}  // namespace kvfork
