#pragma once

#include <memory>
#include <utility>

#include "engine/loop/engine.h"
#include "engine/loop/submission.h"
#include "kvfork/generation.h"

namespace kvfork {

struct GenerationStream::State {
  // The tasks are GenerationTasks.
  State(std::shared_ptr<Engine> owner, Tasks tasks)
      : engine(std::move(owner)), submission(engine->loop(), std::move(tasks)) {}

  StepLoop& loop() const { return engine->loop(); }
  Call& call() const { return *submission.call(); }

  std::shared_ptr<Engine> engine;
  Submission submission;
};

}  // namespace kvfork
