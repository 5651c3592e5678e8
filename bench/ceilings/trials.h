#pragma once

#include <algorithm>
#include <barrier>
#include <cstddef>
#include <ctime>
#include <limits>
#include <thread>
#include <vector>

namespace kvfork::bench {

// The processor time of this thread. Unlike the wall clock, it stops while another program has the
// core, so a busy machine does not report low ceilings.
inline double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// Runs work(thread) on all threads at once, `trials` times. A trial lasts as long as its slowest
// thread. Noise only ever slows a trial, so this returns the seconds of the fastest.
template <typename Work>
double fastest_trial(std::size_t threads, std::size_t trials, const Work& work) {
  double fastest = std::numeric_limits<double>::infinity();
  std::vector<double> seconds(threads);
  std::barrier finish_line(static_cast<std::ptrdiff_t>(threads), [&]() noexcept {
    fastest = std::min(fastest, std::ranges::max(seconds));
  });

  std::vector<std::thread> team;
  team.reserve(threads);
  for (std::size_t thread = 0; thread < threads; ++thread) {
    team.emplace_back([&, thread] {
      for (std::size_t trial = 0; trial < trials; ++trial) {
        const double start = thread_seconds();
        work(thread);
        seconds[thread] = thread_seconds() - start;
        finish_line.arrive_and_wait();
      }
    });
  }
  for (std::thread& member : team) member.join();
  return fastest;
}

}  // namespace kvfork::bench
