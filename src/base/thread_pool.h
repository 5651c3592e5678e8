#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/profile.h"

namespace kvfork {

// Runs numbered tasks on a fixed set of threads, the caller's among them. Workers spin briefly
// between jobs and then sleep. They start at first use, and again in a forked child, where OpenMP's
// would hang. One thread at a time may call run().
class ThreadPool {
 public:
  enum class Order : std::uint8_t {
    // They are dealt to the threads in turn, and one that runs out takes another's next. For tasks
    // of unequal sizes, the largest first.
    kAscending,
    // Each thread walks a stretch of its own, and then takes from the far ends of the others'. For
    // equal tasks, where one leaves in the cache what the next one needs.
    kStretches,
  };

  struct Job {
    std::size_t count = 0;
    Order order = Order::kAscending;
    const void* task = nullptr;
    void (*call)(const void* task, std::size_t index, std::size_t thread) = nullptr;
  };

  // Lets the benchmark play a machine with more cores. While one is set, it takes the jobs of every
  // pool, and steps are sized by its clock.
  struct Simulator {
    virtual ~Simulator() = default;
    virtual void run(const Job& job) = 0;
    virtual std::chrono::steady_clock::time_point now() = 0;
  };
  static inline Simulator* simulator = nullptr;
  static auto now() {
    return simulator != nullptr ? simulator->now() : std::chrono::steady_clock::now();
  }

  // Work is cut for `threads`, but no more than `processors` of them start: one that the system put
  // aside in the middle of a task would hold up the others.
  ThreadPool(std::size_t threads, Profile& profile, std::size_t processors = SIZE_MAX);
  ~ThreadPool();

  std::size_t size() const { return threads_; }

  // Calls task(index, thread) for every index below `count`, with thread below
  // size(). If tasks throw, the first exception reaches the caller after all have ended.
  template <typename Task>
  void run(std::size_t count, const Task& task, Order order = Order::kAscending) {
    run({.count = count,
         .order = order,
         .task = &task,
         .call = [](const void* self, std::size_t index, std::size_t thread) {
           (*static_cast<const Task*>(self))(index, thread);
         }});
  }

 private:
  class Workers;

  void run(const Job& job);
  void forget_parents_workers();

  std::size_t threads_;
  std::size_t running_threads_;
  Profile* profile_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace kvfork
