#include "engine/loop/step_loop.h"

#include <pthread.h>
#include <unistd.h>

#include <iostream>
#include <new>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/allocation.h"
#include "base/processor.h"
#include "base/text.h"
#include "engine/loop/runner.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<StepLoop*> loops;
};

// Never destroyed: a model may outlive the program's statics.
Registry& registry() {
  static auto* const instance = new Registry();
  return *instance;
}

void print(const Profile& profile) try {
  if (profile.enabled()) std::cerr << profile.report();
} catch (const std::bad_alloc&) {
  std::cerr << "kvfork had no memory to write its profile.\n";
}

}  // namespace

StepLoop::StepLoop(std::unique_ptr<Runner> runner)
    : runner_(std::move(runner)),
      step_rows_(runner_->step_rows()),
      closed_error_(
          std::make_exception_ptr(Error("The model is closed. Load it again to use it."))),
      forked_error_(std::make_exception_ptr(
          Error("This call was started before the process forked. Start it again."))) {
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

void StepLoop::post(Command&& command) noexcept {
  if (server_ == std::this_thread::get_id()) return run(command.entry_);
  const std::scoped_lock lock(mutex_);
  if (is_closed_ || command.entry_.empty()) return;
  queue_.splice(queue_.end(), command.entry_);
  to_loop_.notify_one();
}

void StepLoop::enqueue(Command command) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) std::rethrow_exception(closed_error_);
  ensure_thread();
  queue_.splice(queue_.end(), command.entry_);
  to_loop_.notify_one();
}

void StepLoop::call(const Command::Work& work) {
  bool is_done = false;
  std::exception_ptr error;
  Command command([&](Runner& runner) {
    try {
      work(runner);
    } catch (...) {
      error = current_error();
    }
    const std::scoped_lock lock(mutex_);
    is_done = true;
    to_callers_.notify_all();
  });
  command.entry_.front().is_awaited = true;
  enqueue(std::move(command));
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

void StepLoop::wait_for_step(std::unique_lock<std::mutex>& lock) noexcept {
  to_callers_.wait(lock, [&, round = rounds_] { return !is_busy_ || rounds_ != round; });
}

void StepLoop::add_listener(int descriptor) {
  const std::scoped_lock lock(mutex_);
  if (!is_closed_) ensure_thread();  // In a forked child, it fails the parent's calls.
  ++listeners_[descriptor];
}

void StepLoop::remove_listener(int descriptor) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto entry = listeners_.find(descriptor);
  if (entry != listeners_.end() && --entry->second == 0) listeners_.erase(entry);
}

void StepLoop::check_open() const {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) std::rethrow_exception(closed_error_);
}

void StepLoop::close() noexcept {
  const std::scoped_lock closing(closing_);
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
  print(runner_->model().profile);
  runner_.reset();
}

void StepLoop::ensure_thread() try {
  if (!thread_) thread_ = std::make_unique<std::thread>([this] { serve(); });
} catch (const std::system_error& error) {
  throw OutOfMemory(concat("The system refused the model a thread: ", error.what(),
                           ". Raise the limit on processes or memory, or end some threads."));
}

void StepLoop::serve() noexcept {
  prepare_to_throw();
  const FloatMode mode;
  server_ = std::this_thread::get_id();
  for (bool has_work = false, is_last = false; !is_last;) {
    std::unique_lock lock(mutex_);
    end_round();
    const auto is_needed = [&] { return has_work || is_closed_ || inherited_ || !queue_.empty(); };
    if (runner_->needs_waking() && !to_loop_.wait_for(lock, kPatience, is_needed)) {
      has_work = true;
    }
    to_loop_.wait(lock, [&] { return !is_paused_ && is_needed(); });
    is_busy_ = true;
    is_last = is_closed_;
    Queue commands = std::exchange(queue_, {});
    lock.unlock();

    if (inherited_) drop_inherited_calls();
    run(commands);
    publish();
    if (is_last) {
      runner_->calls().fail_all(closed_error_);
    } else {
      has_work = runner_->step();
    }
    publish();
  }
  server_ = std::thread::id();
  const std::scoped_lock lock(mutex_);
  end_round();
}

// Under the mutex.
void StepLoop::end_round() {
  is_busy_ = false;
  ++rounds_;
  to_callers_.notify_all();
}

void StepLoop::run(Queue& queue) {
  for (; !queue.empty(); queue.pop_front()) queue.front().work(*runner_);
}

void StepLoop::drop_inherited_calls() {
  run(*inherited_);
  inherited_.reset();
  runner_->calls().fail_all(forked_error_);
  runner_->pins().release_temporary();
}

void StepLoop::publish() {
  if (!runner_->calls().has_updates()) return;
  Calls over;  // Outlives the lock.
  const std::scoped_lock lock(mutex_);
  runner_->calls().publish(over);
  for (Waiter* waiter : waiters_) {
    if ((*waiter->condition)()) waiter->woken.notify_one();
  }
  // A pipe that is full is readable already.
  for (const auto& listener : listeners_) std::ignore = write(listener.first, "", 1);
}

// Every mutex is held across the fork, so the child finds each loop closed or between two steps.
void StepLoop::before_fork() {
  registry().mutex.lock();
  for (StepLoop* loop : registry().loops) {
    loop->closing_.lock();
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
    loop->closing_.unlock();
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
    loop->listeners_.clear();
    loop->server_ = std::thread::id();
    std::erase_if(loop->queue_, [](const Command::Entry& entry) { return entry.is_awaited; });
    Queue& inherited = loop->inherited_ ? *loop->inherited_ : loop->inherited_.emplace();
    inherited.splice(inherited.end(), loop->queue_);
    loop->is_paused_ = false;
    loop->mutex_.unlock();
    loop->closing_.unlock();
  }
  registry().mutex.unlock();
}

}  // namespace kvfork
