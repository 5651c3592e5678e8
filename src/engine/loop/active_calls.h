#pragma once

#include <cstdint>
#include <exception>
#include <thread>

#include "engine/loop/call.h"
#include "scheduler/scheduler.h"

namespace kvfork {

// The calls in flight. It takes their rows into and out of the scheduler, and tells their callers
// what has happened. A row that it has no memory for ends with that error, so nothing here fails.
class Roster {
 public:
  explicit Roster(Scheduler& scheduler) : scheduler_(&scheduler) {}
  Roster(const Roster&) = delete;
  Roster& operator=(const Roster&) = delete;

  // Takes the call, which has rows, from the front of `calls`.
  void start(Calls& calls) noexcept;

  // These four do nothing to a task that has ended.
  // A parked task's work stays in the cache, as long as there is room.
  void park(Task& task) noexcept;
  void resume(Task& task) noexcept;
  void cancel(Task& task) noexcept;
  void end(Task& task, std::exception_ptr error) noexcept;
  void fail_all(const std::exception_ptr& error) noexcept;

  // Marks the task for the next publish().
  void report(Task& task) noexcept;
  bool has_news() const { return first_news_ != nullptr; }
  // Under the loop's mutex: shows callers the news. Moves the calls that are over to `over`.
  void publish(Calls& over) noexcept;

  bool has_call_after(std::uint64_t number, std::thread::id caller) const;

 private:
  void schedule(Task& task) noexcept;
  void publish(Task& task) noexcept;

  Scheduler* scheduler_;
  Calls calls_;
  std::uint64_t calls_started_ = 0;
  // A list through the tasks themselves.
  Task* first_news_ = nullptr;
  Task* last_news_ = nullptr;
};

}  // namespace kvfork
