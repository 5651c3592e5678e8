#pragma once

#include <chrono>
#include <cstddef>
#include <mutex>
#include <span>
#include <vector>

#include "base/thread_pool.h"

namespace kvfork::bench {

// While it lives, it runs every job's tasks in turn and times each. On each of several machines, a
// task then goes to the core that is free first, and all else is serial. Caches and memory
// bandwidth are left out.
class CoreSimulator final : public ThreadPool::Simulator {
 public:
  struct Machine {
    std::size_t cores = 0;
    double seconds = 0;
  };

  // One layer stands for `layers`: all counts that many times, but for what lies between steps. The
  // engine's clock is the last machine's.
  CoreSimulator(std::span<const std::size_t> cores, double layers);
  ~CoreSimulator() override;

  // The times since the last call.
  std::vector<Machine> restart();

  void run(const ThreadPool::Job& job) override;
  std::chrono::steady_clock::time_point now() override;

 private:
  double lap();
  void pass_serial_time();

  std::mutex mutex_;
  std::vector<Machine> machines_;
  double layers_;
  bool is_between_steps_ = true;  // The engine asks the time as a step starts and ends.
  std::chrono::steady_clock::time_point lap_start_ = std::chrono::steady_clock::now();
};

}  // namespace kvfork::bench
