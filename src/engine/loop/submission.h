// A caller's view of the tasks that it has handed to the step loop.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/loop/step_loop.h"
#include "engine/loop/task.h"

namespace kvfork {

struct Call;

// How often a blocking call runs its watcher.
inline constexpr std::chrono::milliseconds kWatchInterval{50};

// If the id is not 0, the lease of a call's one task is pinned under it when the task succeeds.
struct Pinning {
  std::uint64_t id = 0;
  bool is_temporary = false;
  // If set, whoever first makes it true has the pin: its caller, to use it, or the loop, to free
  // it.
  std::shared_ptr<std::atomic<bool>> is_claimed;
};

// The watcher of work that holds a temporary pin. The pin waits for any call that it makes.
class PinWatcher {
 public:
  explicit PinWatcher(const Watcher& watcher) : watcher_(&watcher) {}
  void operator()(Progress progress) const;
  // On this thread.
  static bool is_running();

 private:
  const Watcher* watcher_;
};

// Starts a call, and cancels what is left of it at the end of its own life. An index is a task's
// place among those that it was given.
class Submission {
 public:
  Submission(StepLoop& loop, const Tasks& tasks, Pinning pinning = {});
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission() { cancel(); }

  // Under the loop's mutex.
  bool is_over() const;
  Progress progress() const;

  // Runs the watcher until the call is over.
  std::vector<Outcome> wait(const Watcher& watcher) const;
  // The same for a call of one task, whose error it throws.
  Outcome wait_for_one(const Watcher& watcher) const;

  // To be posted: wakes these tasks, if they are parked or blocked.
  Command resuming(std::vector<std::size_t> indices) const;

  // These two take effect before the next step.
  void cancel() noexcept;
  void cancel(std::size_t index);
  // Returns once no step will read or write for these tasks again.
  void cancel_and_wait() noexcept;
  // For a call that pins: stops it, and pins what is cached. Returns how many positions that is, or
  // nothing if the task had ended.
  std::optional<std::size_t> cancel_and_pin();

 private:
  StepLoop* loop_;
  std::shared_ptr<Call> call_;
  Command cancel_;
};

}  // namespace kvfork
