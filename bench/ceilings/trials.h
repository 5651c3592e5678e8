#pragma once

#include <algorithm>
#include <barrier>
#include <cstddef>
#include <ctime>
#include <limits>
#include <thread>
#include <vector>

namespace kvfork::bench {

struct Seconds {
  double wall = std::numeric_limits<double>::infinity();
  // The slowest thread's own time, which stops while another program has its core.
  double processor = std::numeric_limits<double>::infinity();
};

inline double now(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// Runs work(thread) on all threads at once, `trials` times. Noise only ever slows a trial, so the
// fastest is the nearest to the machine's ceiling.
template <typename Work>
Seconds fastest_trial(std::size_t threads, std::size_t trials, const Work& work) {
  Seconds fastest;
  std::vector<double> processor(threads);
  double trial_start = now(CLOCK_MONOTONIC);
  std::barrier finish_line(static_cast<std::ptrdiff_t>(threads), [&]() noexcept {
    const double trial_end = now(CLOCK_MONOTONIC);
    fastest.wall = std::min(fastest.wall, trial_end - trial_start);
    fastest.processor = std::min(fastest.processor, std::ranges::max(processor));
    trial_start = trial_end;
  });

  std::vector<std::thread> team;
  team.reserve(threads);
  for (std::size_t thread = 0; thread < threads; ++thread) {
    team.emplace_back([&, thread] {
      for (std::size_t trial = 0; trial < trials; ++trial) {
        const double start = now(CLOCK_THREAD_CPUTIME_ID);
        work(thread);
        processor[thread] = now(CLOCK_THREAD_CPUTIME_ID) - start;
        finish_line.arrive_and_wait();
      }
    });
  }
  for (std::thread& member : team) member.join();
  return fastest;
}

}  // namespace kvfork::bench
