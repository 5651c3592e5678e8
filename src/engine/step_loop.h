#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/runner.h"

namespace kvfork {

// The one thread that owns a Runner, and the queue through which every other thread talks to it. It
// never calls back into the host program, and sleeps when there is no work.
//
// A fork waits for the step at hand. The child keeps the weights, the cache and the held prefixes,
// fails the parent's calls, and starts a thread of its own when it is first used.
class StepLoop {
 public:
  using Command = std::function<void(Runner&)>;

  explicit StepLoop(std::unique_ptr<Runner> runner);
  ~StepLoop();

  // Queues a command that owns all it refers to, to run between steps. It is dropped once the loop
  // is closed, so finalisers may post. From the loop's own thread, it runs at once.
  void post(Command command);
  // These two throw once the loop is closed. call() waits for the command, and passes on its error.
  void submit(const std::shared_ptr<Call>& call);
  void call(const Command& command);

  // Holds the mutex that guards what the runner publishes.
  std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }
  // Sleeps until something published makes `condition` true. The loop's thread calls it too.
  bool wait_for(std::unique_lock<std::mutex>& lock, std::chrono::milliseconds timeout,
                const std::function<bool()>& condition);

  void check_open() const;
  // Fails the calls in flight, joins the thread and frees the runner.
  void close();

 private:
  struct Entry {
    Command command;
    bool is_awaited = false;  // It refers to a waiting thread's stack.
  };

  // On the stack of a thread in wait_for(), so a forked child has only to forget it.
  struct Waiter {
    const std::function<bool()>* condition = nullptr;
    std::condition_variable woken;
  };

  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  void enqueue(Entry entry);
  void ensure_thread();
  void serve();
  void publish();

  std::unique_ptr<Runner> runner_;

  mutable std::mutex mutex_;
  std::condition_variable to_loop_;
  std::condition_variable to_callers_;
  std::vector<Waiter*> waiters_;
  std::vector<Entry> queue_;
  bool is_busy_ = false;  // The thread is using the runner.
  bool is_paused_ = false;
  bool is_closed_ = false;
  std::unique_ptr<std::thread> thread_;
};

}  // namespace kvfork
