#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "engine/loop/task.h"

namespace kvfork {

using Tasks = std::vector<std::unique_ptr<Task>>;
using Calls = std::list<std::shared_ptr<Call>>;

// The rows that one caller waits for. It is made on that caller's thread.
struct Call {
  explicit Call(Tasks rows);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  Tasks tasks;
  std::vector<Task*> start_order;
  std::thread::id caller = std::this_thread::get_id();

  // The step thread's.
  std::uint64_t number = 0;  // Later calls have higher ones.
  Calls::iterator in_roster;

  // Guarded by the loop's mutex.
  std::size_t unfinished = 0;
  Progress progress;
  std::size_t generated_tokens = 0;
  std::vector<Task*> news;  // Generating rows with something unread. It has room for them all.
};

}  // namespace kvfork
