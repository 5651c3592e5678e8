#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/loaded_model.h"
#include "engine/task.h"
#include "scheduler/scheduler.h"

namespace kvfork {

// How long a blocked row keeps its place and its pages, before it is parked.
inline constexpr std::chrono::milliseconds kPatience{200};

// Runs steps: plan, run, commit. It owns the cache and the scheduler, and is used by one thread.
class Runner {
 public:
  explicit Runner(std::shared_ptr<LoadedModel> model);

  LoadedModel& model() const { return *model_; }

  void start(std::shared_ptr<Call> call);
  // These two do nothing to a task that has ended.
  void cancel(Task& task);
  void resume(Task& task);
  void fail_all(const std::exception_ptr& error);

  // Work that lacks pages waits for a brief hold to end, but fails beside a lasting one.
  void make_lasting(std::uint64_t hold);
  void release(std::uint64_t hold);
  void release_brief_holds();

  // Returns false if it has nothing to do until it is told something.
  bool step();
  // If so, it needs another step after kPatience, even if it is told nothing.
  bool has_blocked_rows() const { return scheduler_.has_blocked(); }
  // Under the loop's mutex: shows callers what has happened. Returns the calls that are over, which
  // the loop drops once it has let go of the mutex.
  std::vector<std::shared_ptr<Call>> publish();
  bool has_news() const { return !news_.empty(); }

  Stats stats() const;
  void clear_cache();

 private:
  struct Held {
    Lease lease;
    bool is_brief = false;
  };
  struct Failure {
    Task* task = nullptr;
    std::exception_ptr error;  // Null to try again.
  };

  std::vector<Task*> draft();
  // Returns what keeps the step from being committed, or else fills answers_.
  std::vector<Failure> run(const Plan& plan);
  std::vector<Failure> import_states(const Plan& plan);
  // Returns each strand's task.
  std::vector<Task*> build_batch(const Plan& plan);
  void commit(const Plan& plan);
  void settle(Task& task, const Turn* turn);
  // Until it is resumed. What it has computed stays in the cache, as long as there is room.
  void park(Task& task);
  void park_long_blocked(std::chrono::steady_clock::time_point now);
  bool refuse_starved(Task& task);
  void end(Task& task, std::exception_ptr error);
  void report(Task& task);

  std::shared_ptr<LoadedModel> model_;
  ForwardPass forward_;
  PrefixTree tree_;
  Scheduler scheduler_;
  std::unordered_map<std::uint64_t, Held> holds_;
  std::unordered_map<const Call*, std::shared_ptr<Call>> calls_;
  std::uint64_t calls_started_ = 0;
  std::vector<Task*> news_;

  Batch batch_;
  std::vector<Reduced> answers_;
  double work_per_second_;
  Stats stats_;
};

}  // namespace kvfork
