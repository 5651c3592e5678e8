#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <vector>

#include "engine/loop/request.h"
#include "engine/loop/submission.h"

namespace kvfork {

using Calls = std::list<std::shared_ptr<Call>>;

// The requests that one caller waits for. It is made on that caller's thread.
struct Call {
  // `step_rows` is the most tokens that a step computes.
  Call(const Tasks& tasks, Pinning wanted, std::size_t step_rows);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  std::vector<Request> requests;
  std::vector<Request*> start_order;
  Pinning pinning;
  bool holds_up_a_pin = PinWatcher::is_running();

  Calls::iterator place;  // In ActiveCalls, for the step thread.

  // Guarded by the loop's mutex.
  std::size_t unfinished = 0;
  Progress progress;
};

}  // namespace kvfork
