#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

namespace kvfork {

class Runner;

// Work for the step thread. It comes with its place in the queue, so one that is made early can be
// posted from a destructor. Posting leaves it empty, and an empty one does nothing.
class Command {
 public:
  using Work = std::function<void(Runner&)>;

  Command() = default;
  // `work` owns all that it refers to, and does not throw.
  explicit Command(Work work) { entry_.push_back({std::move(work)}); }

 private:
  friend class StepLoop;

  struct Entry {
    Work work;
    bool is_awaited = false;  // It refers to a waiting thread's stack.
  };

  std::list<Entry> entry_;
};

// The one thread that owns a Runner, and the queue through which every other thread talks to it. It
// never calls back into the host program, and sleeps when there is no work.
//
// A fork waits for the step at hand. The child keeps the weights, the cache and the held prefixes,
// fails the parent's calls, and starts a thread of its own when it is first used.
class StepLoop {
 public:
  explicit StepLoop(std::unique_ptr<Runner> runner);
  ~StepLoop();

  // Queues a command to run between steps. It is dropped once the loop is closed, so finalisers may
  // post. From the loop's own thread, it runs at once.
  void post(Command&& command) noexcept;
  // These two throw once the loop is closed. call() waits for the work, and passes on its error.
  void enqueue(Command command);
  void call(const Command::Work& work);

  // Holds the mutex that guards what the runner publishes.
  std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }
  // Sleeps until something published makes `condition` true. The loop's thread calls it too.
  bool wait_for(std::unique_lock<std::mutex>& lock, std::chrono::milliseconds timeout,
                const std::function<bool()>& condition);

  // Sleeps until the step at hand, if there is one, has ended. It allocates nothing.
  void wait_for_step(std::unique_lock<std::mutex>& lock) noexcept;

  // As in Model.
  void add_listener(int descriptor);
  void remove_listener(int descriptor) noexcept;

  // The most tokens that a step computes.
  std::size_t step_rows() const { return step_rows_; }
  void check_open() const;
  // Fails the calls in flight, joins the thread and frees the runner.
  void close() noexcept;

 private:
  using Queue = std::list<Command::Entry>;

  // On the stack of a thread in wait_for(), so a forked child has only to forget it.
  struct Waiter {
    const std::function<bool()>* condition = nullptr;
    std::condition_variable woken;
  };

  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  void ensure_thread();
  void serve() noexcept;
  void end_round();
  void run(Queue& queue);
  void drop_inherited_calls();
  void publish();

  std::unique_ptr<Runner> runner_;
  const std::size_t step_rows_;
  // Made in advance: closing and forking cannot fail.
  const std::exception_ptr closed_error_;
  const std::exception_ptr forked_error_;
  std::atomic<std::thread::id> server_;  // The thread in serve().

  std::mutex closing_;  // Held throughout close(), and taken before the next.
  mutable std::mutex mutex_;
  std::condition_variable to_loop_;
  std::condition_variable to_callers_;
  std::vector<Waiter*> waiters_;
  std::map<int, std::size_t> listeners_;  // How often each was added.
  Queue queue_;
  std::optional<Queue> inherited_;  // In a forked child: what the parent had queued.
  bool is_busy_ = false;            // The thread is using the runner.
  std::uint64_t rounds_ = 0;        // How often it has ceased to be busy.
  bool is_paused_ = false;
  bool is_closed_ = false;
  std::unique_ptr<std::thread> thread_;
};

}  // namespace kvfork
