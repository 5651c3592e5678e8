#pragma once

#include <memory>
#include <utility>

#include "engine/loop/step_loop.h"

namespace kvfork {

// Starts a call, and cancels what is left of it at the end of its own life.
class Submission {
 public:
  Submission(StepLoop& loop, Tasks tasks)
      : loop_(&loop),
        call_(std::make_shared<Call>(std::move(tasks))),
        cancel_([call = call_](Runner& runner) {
          for (const auto& task : call->tasks) runner.roster().cancel(*task);
        }) {
    loop.submit(call_);
  }
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission() { cancel(); }

  const std::shared_ptr<Call>& call() const { return call_; }
  void cancel() noexcept { loop_->post(std::move(cancel_)); }

 private:
  StepLoop* loop_;
  std::shared_ptr<Call> call_;
  Command cancel_;
};

}  // namespace kvfork
