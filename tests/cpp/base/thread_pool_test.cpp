#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

namespace kvfork {
namespace {

// Returns only if every thread of the pool takes a task.
void meet(ThreadPool& pool) {
  std::atomic<std::size_t> arrived = 0;
  std::vector<int> visits(pool.size());
  pool.run(pool.size(), [&](std::size_t /*index*/, std::size_t thread) {
    ++visits.at(thread);
    ++arrived;
    while (arrived < pool.size()) std::this_thread::yield();
  });
  EXPECT_EQ(visits, std::vector<int>(pool.size(), 1));
}

TEST(ThreadPool, RunsEveryTaskOnceWhateverTheCores) {
  Profile profile;
  for (const std::size_t threads : {1U, 2U, 2 * std::thread::hardware_concurrency() + 3}) {
    ThreadPool pool(threads, profile);
    for (std::size_t count = 0; count < 300; ++count) {
      std::vector<int> runs(count);
      const auto task = [&](std::size_t index, std::size_t thread) {
        runs.at(index) += thread < threads ? 1 : 3;
      };
      pool.run(count, task, ThreadPool::Order::kAscending);
      pool.run(count, task, ThreadPool::Order::kStretches);
      ASSERT_EQ(runs, std::vector<int>(count, 2));
    }
  }
}

TEST(ThreadPool, StartsNoMoreThreadsThanThereAreProcessors) {
  Profile profile;
  ThreadPool pool(8, profile, 2);
  std::vector<std::size_t> threads(200, 9);
  pool.run(threads.size(), [&](std::size_t index, std::size_t thread) {
    threads[index] = thread;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  });
  EXPECT_EQ(pool.size(), 8U);
  EXPECT_LT(std::ranges::max(threads), 2U);
}

TEST(ThreadPool, WakesWorkersThatHaveGoneToSleep) {
  Profile profile;
  ThreadPool pool(4, profile);
  meet(pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  meet(pool);
}

TEST(ThreadPool, PassesOnAnExceptionOnceEveryTaskHasEnded) {
  Profile profile;
  ThreadPool pool(3, profile);
  std::atomic<int> ended = 0;
  const auto task = [&](std::size_t index, std::size_t /*thread*/) {
    if (index % 10 == 0) throw std::domain_error("a task failed");
    ++ended;
  };
  EXPECT_THROW(pool.run(100, task), std::domain_error);
  EXPECT_EQ(ended, 90);
  meet(pool);
}

TEST(ThreadPool, StartsNewWorkersInAForkedChild) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer cannot follow the child.";
#endif
  Profile profile;
  std::optional<ThreadPool> pool(std::in_place, 3, profile);
  meet(*pool);
  for (const bool child_uses_it : {true, false}) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(60);
      if (child_uses_it) meet(*pool);
      pool.reset();
      _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    meet(*pool);
  }
}

}  // namespace
}  // namespace kvfork
