// What stands behind a Pending.
#pragma once

#include <functional>
#include <memory>
#include <new>
#include <utility>

#include "base/allocation.h"
#include "engine/loop/engine.h"
#include "engine/loop/submission.h"
#include "kvfork/error.h"
#include "kvfork/pending.h"

namespace kvfork {

// Waits for the submission, and makes the result.
template <typename Result>
using Finish = std::function<Result(Submission&, const Watcher&)>;

template <typename Result>
struct Pending<Result>::State {
  State(std::shared_ptr<Engine> owner, const Tasks& tasks, Pinning pinning, Finish<Result> rest)
      : engine(std::move(owner)),
        finish(std::move(rest)),
        submission(engine->loop(), tasks, std::move(pinning)) {}

  std::shared_ptr<Engine> engine;
  Finish<Result> finish;  // Outlives the submission, so a pin that it holds is released last.
  Submission submission;
};

template <typename Result>
Pending<Result> submit(std::shared_ptr<Engine> engine, const Tasks& tasks, Finish<Result> finish,
                       Pinning pinning = {}) {
  return Pending<Result>(std::make_unique<typename Pending<Result>::State>(
      std::move(engine), tasks, std::move(pinning), std::move(finish)));
}

template <typename Result>
Pending<Result>::Pending(std::unique_ptr<State> state) : state_(std::move(state)) {}
template <typename Result>
Pending<Result>::Pending(Pending&&) noexcept = default;
template <typename Result>
Pending<Result>& Pending<Result>::operator=(Pending&&) noexcept = default;
template <typename Result>
Pending<Result>::~Pending() = default;

template <typename Result>
bool Pending<Result>::ready() const {
  if (!state_) return true;
  const auto lock = state_->engine->loop().lock();
  return state_->submission.is_over();
}

template <typename Result>
Progress Pending<Result>::progress() const {
  if (!state_) return {};
  const auto lock = state_->engine->loop().lock();
  return state_->submission.progress();
}

template <typename Result>
Result Pending<Result>::get(const Watcher& watcher) try {
  const std::unique_ptr<State> state = std::move(state_);
  if (!state) throw InputError("This call's result has been taken already.");
  return state->finish(state->submission, watcher);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

}  // namespace kvfork
