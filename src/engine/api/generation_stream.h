#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "engine/jobs/generation_task.h"
#include "engine/loop/engine.h"
#include "engine/loop/submission.h"
#include "kvfork/generation.h"

namespace kvfork {

struct GenerationStream::State {
  State(std::shared_ptr<Engine> owner, std::vector<std::shared_ptr<GenerationTask>> started,
        std::shared_ptr<Outbox> theirs)
      : engine(std::move(owner)),
        tasks(std::move(started)),
        outbox(std::move(theirs)),
        submission(engine->loop(), Tasks(tasks.begin(), tasks.end())) {}

  StepLoop& loop() const { return engine->loop(); }
  // Under the loop's mutex.
  bool is_ready() const { return !outbox->unread.empty() || submission.is_over(); }

  std::shared_ptr<Engine> engine;
  std::vector<std::shared_ptr<GenerationTask>> tasks;
  std::shared_ptr<Outbox> outbox;
  Submission submission;
};

}  // namespace kvfork
