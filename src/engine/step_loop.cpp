#include "engine/step_loop.h"

#include <pthread.h>

#include <iostream>
#include <tuple>
#include <utility>

#include "base/processor.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

constexpr const char* kClosed = "The model is closed. Load it again to use it.";

struct Registry {
  std::mutex mutex;
  std::vector<StepLoop*> loops;
};

// Never destroyed: a model may outlive the program's statics.
Registry& registry() {
  static auto* const instance = new Registry();
  return *instance;
}

thread_local const StepLoop* serving = nullptr;

}  // namespace

StepLoop::StepLoop(std::unique_ptr<Runner> runner) : runner_(std::move(runner)) {
  static std::once_flag hooked;
  std::call_once(hooked,
                 [] { pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); });
  const std::scoped_lock lock(registry().mutex);
  registry().loops.push_back(this);
}

StepLoop::~StepLoop() {
  close();
  const std::scoped_lock lock(registry().mutex);
  std::erase(registry().loops, this);
}

void StepLoop::post(Command command) {
  if (serving == this) return command(*runner_);
  const std::scoped_lock lock(mutex_);
  if (is_closed_) return;
  queue_.push_back({std::move(command)});
  to_loop_.notify_one();
}

void StepLoop::enqueue(Entry entry) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) throw Error(kClosed);
  ensure_thread();
  queue_.push_back(std::move(entry));
  to_loop_.notify_one();
}

void StepLoop::submit(const std::shared_ptr<Call>& call) {
  call->unfinished = call->tasks.size();
  for (const auto& task : call->tasks) {
    task->owner = call.get();
    call->progress.total += task->progress().total;
  }
  enqueue({[call](Runner& runner) { runner.start(call); }});
}

void StepLoop::call(const Command& command) {
  bool is_done = false;
  std::exception_ptr error;
  const auto run = [&](Runner& runner) {
    try {
      command(runner);
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    is_done = true;
    to_callers_.notify_all();
  };
  enqueue({.command = run, .is_awaited = true});
  std::unique_lock lock(mutex_);
  to_callers_.wait(lock, [&] { return is_done; });
  if (error) std::rethrow_exception(error);
}

bool StepLoop::wait_for(std::unique_lock<std::mutex>& lock, std::chrono::milliseconds timeout,
                        const std::function<bool()>& condition) {
  if (!is_closed_) ensure_thread();
  Waiter waiter = {.condition = &condition};
  waiters_.push_back(&waiter);
  const bool is_met = waiter.woken.wait_for(lock, timeout, condition);
  std::erase(waiters_, &waiter);
  return is_met;
}

void StepLoop::check_open() const {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) throw Error(kClosed);
}

void StepLoop::close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return;
  const std::unique_ptr<std::thread> thread = std::move(thread_);
  to_loop_.notify_one();
  lock.unlock();
  if (thread) {
    thread->join();
  } else {
    serve();
  }
  if (const Profile& profile = runner_->model().profile; profile.enabled()) {
    std::cerr << profile.report();
  }
  runner_.reset();
}

void StepLoop::ensure_thread() {
  if (!thread_) thread_ = std::make_unique<std::thread>([this] { serve(); });
}

void StepLoop::serve() {
  const FloatMode mode;
  serving = this;
  for (bool has_work = false, is_last = false; !is_last;) {
    std::unique_lock lock(mutex_);
    is_busy_ = false;
    if (is_paused_) to_callers_.notify_all();
    const auto is_needed = [&] { return has_work || is_closed_ || !queue_.empty(); };
    if (runner_->has_blocked_rows() && !to_loop_.wait_for(lock, kPatience, is_needed))
      has_work = true;
    to_loop_.wait(lock, [&] { return !is_paused_ && is_needed(); });
    is_busy_ = true;
    is_last = is_closed_;
    std::vector<Entry> entries = std::exchange(queue_, {});
    lock.unlock();

    for (const Entry& entry : entries) entry.command(*runner_);
    entries.clear();
    publish();
    if (is_last) {
      runner_->fail_all(std::make_exception_ptr(Error(kClosed)));
    } else {
      has_work = runner_->step();
    }
    publish();
  }
  serving = nullptr;
  const std::scoped_lock lock(mutex_);
  is_busy_ = false;
  to_callers_.notify_all();
}

void StepLoop::publish() {
  if (!runner_->has_news()) return;
  std::vector<std::shared_ptr<Call>> over;  // Outlives the lock.
  const std::scoped_lock lock(mutex_);
  over = runner_->publish();
  for (Waiter* waiter : waiters_) {
    if ((*waiter->condition)()) waiter->woken.notify_one();
  }
}

// Every mutex is held across the fork, so the child finds each loop between two steps.
void StepLoop::before_fork() {
  registry().mutex.lock();
  for (StepLoop* loop : registry().loops) {
    std::unique_lock lock(loop->mutex_);
    loop->is_paused_ = true;
    loop->to_callers_.wait(lock, [&] { return !loop->is_busy_; });
    std::ignore = lock.release();
  }
}

void StepLoop::after_fork_in_parent() {
  for (StepLoop* loop : registry().loops) {
    loop->is_paused_ = false;
    loop->to_loop_.notify_one();
    loop->mutex_.unlock();
  }
  registry().mutex.unlock();
}

void StepLoop::after_fork_in_child() {
  for (StepLoop* loop : registry().loops) {
    // The other threads are gone. They can be neither joined nor woken.
    std::ignore = loop->thread_.release();
    std::construct_at(&loop->to_loop_);
    std::construct_at(&loop->to_callers_);
    loop->waiters_.clear();
    std::erase_if(loop->queue_, [](const Entry& entry) { return entry.is_awaited; });
    loop->queue_.push_back({[](Runner& runner) {
      runner.fail_all(std::make_exception_ptr(
          Error("This call was started before the process forked. Start it again.")));
      runner.release_brief_holds();
    }});
    loop->is_paused_ = false;
    loop->mutex_.unlock();
  }
  registry().mutex.unlock();
}

}  // namespace kvfork
