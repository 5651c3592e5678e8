#include "base/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "base/allocation.h"
#include "base/processor.h"

namespace kvfork {
namespace {

// Longer than the serial work between two steps, so a run never pays for a wake-up.
constexpr std::chrono::microseconds kSpinTime{500};

// How many forks lie between the first process and this one.
unsigned fork_depth() {
  static std::atomic<unsigned> depth = [] {
    pthread_atfork(nullptr, nullptr, [] { ++depth; });
    return 0U;
  }();
  return depth.load(std::memory_order_relaxed);
}

// Polls for a few microseconds, then offers the core to any thread that has real work.
template <typename Condition>
bool spin(const Condition& condition) {
  for (int attempt = 0; attempt < 128; ++attempt) {
    if (condition()) return true;
    relax();
  }
  std::this_thread::yield();
  return false;
}

// A thread's share of a job, as a range that shrinks from both ends. No counter is common to all
// tasks, as on many cores its cache line would set the pace.
class alignas(64) Stretch {
 public:
  void assign(std::uint64_t first, std::uint64_t end) {
    bounds_.store(first | end << 32, std::memory_order_release);
  }

  std::optional<std::size_t> take(bool from_front) {
    for (std::uint64_t bounds = bounds_.load(std::memory_order_relaxed);;) {
      const std::uint64_t first = bounds & 0xFFFFFFFF;
      const std::uint64_t end = bounds >> 32;
      if (first == end) return std::nullopt;
      if (bounds_.compare_exchange_weak(bounds, from_front ? bounds + 1 : first | (end - 1) << 32,
                                        std::memory_order_acquire)) {
        return from_front ? first : end - 1;
      }
    }
  }

 private:
  std::atomic<std::uint64_t> bounds_ = 0;
};

}  // namespace

// A job ends when its tasks have, not when every worker has seen it. So a worker that the system
// has put aside holds nobody up.
class ThreadPool::Workers {
 public:
  explicit Workers(std::size_t threads) : stretches_(threads) {
    try {
      for (std::size_t thread = 1; thread < threads; ++thread) {
        threads_.emplace_back([this, thread] { serve(thread); });
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The system allows no more threads, or no memory for one. Fewer give the same results.
    }
  }

  ~Workers() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& worker : threads_) worker.join();
  }

  bool is_inherited() const { return fork_depth_ != fork_depth(); }

  void run(const Job& job, Profile& profile) {
    job_ = job;
    unfinished_.store(job.count, std::memory_order_relaxed);
    const std::size_t threads = stretches_.size();
    for (std::size_t thread = 0; thread < threads; ++thread) {
      if (job.order == Order::kStretches) {
        stretches_[thread].assign(job.count * thread / threads, job.count * (thread + 1) / threads);
      } else {
        stretches_[thread].assign(0, (job.count + threads - 1 - thread) / threads);
      }
    }
    steals_from_front_.store(job.order == Order::kAscending, std::memory_order_relaxed);
    ++jobs_;
    if (sleepers_ > 0) {
      const std::scoped_lock lock(mutex_);
      wake_.notify_all();
    }
    work(0);

    const Profile::Zone zone(profile, Profile::Part::kWaiting);
    while (!spin([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    }
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  // job_ is read only after a task is claimed, and cannot change before that task is reported.
  void work(std::size_t thread) {
    const std::size_t threads = stretches_.size();
    for (std::size_t passed = 0; passed < threads; ++passed) {
      const std::size_t owner = (thread + passed) % threads;
      const bool from_front = passed == 0 || steals_from_front_.load(std::memory_order_relaxed);
      std::size_t finished = 0;
      for (; const auto taken = stretches_[owner].take(from_front); ++finished) {
        try {
          job_.call(job_.task, job_.order == Order::kAscending ? *taken * threads + owner : *taken,
                    thread);
        } catch (...) {
          const std::scoped_lock lock(mutex_);
          if (!error_) error_ = std::current_exception();
        }
      }
      if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
    }
  }

  void serve(std::size_t thread) {
    prepare_to_throw();
    const FloatMode mode;
    for (std::uint64_t seen = 0; await_job(seen); work(thread)) seen = jobs_;
  }

  bool await_job(std::uint64_t seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      if (spin([&] { return jobs_ != seen; })) return true;
    } while (std::chrono::steady_clock::now() < deadline);

    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (!stopping_ && jobs_ == seen) wake_.wait(lock);
    --sleepers_;
    return !stopping_;
  }

  alignas(64) std::atomic<std::size_t> unfinished_ = 0;
  alignas(64) std::atomic<std::uint64_t> jobs_ = 0;  // That have been started.
  std::atomic<bool> steals_from_front_ = false;
  Job job_;
  std::vector<Stretch> stretches_;
  std::atomic<int> sleepers_ = 0;
  const unsigned fork_depth_ = fork_depth();

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::exception_ptr error_;
  std::vector<std::thread> threads_;
};

ThreadPool::ThreadPool(std::size_t threads, Profile& profile, std::size_t processors)
    : threads_(threads), running_threads_(std::min(threads, processors)), profile_(&profile) {}

ThreadPool::~ThreadPool() { forget_parents_workers(); }

// Its threads do not exist here, so it can be neither joined nor destroyed.
void ThreadPool::forget_parents_workers() {
  if (workers_ && workers_->is_inherited()) std::ignore = workers_.release();
}

void ThreadPool::run(const Job& job) {
  const FloatMode mode;
  profile_->count_job(job.count);
  if (simulator != nullptr) return simulator->run(job);
  if (job.count <= 1 || running_threads_ == 1) {
    for (std::size_t index = 0; index < job.count; ++index) job.call(job.task, index, 0);
    return;
  }
  forget_parents_workers();
  if (!workers_) workers_ = std::make_unique<Workers>(running_threads_);
  workers_->run(job, *profile_);
}

}  // namespace kvfork
