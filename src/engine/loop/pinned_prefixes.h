#pragma once

#include <cstdint>
#include <thread>
#include <unordered_map>

#include "engine/loop/active_calls.h"

namespace kvfork {

// The step thread's side of every Hold: the leases that keep prefixes in memory. A brief one lasts
// only while its prefix is written or copied out. Work that lacks pages waits for a brief hold to
// end, but fails beside a lasting one.
class Holds {
 public:
  // Takes the lease of a task that is about to end, under the task's hold_id.
  void keep(Task& task);

  // These two ignore an id that was never kept.
  void make_lasting(std::uint64_t id) noexcept;
  void release(std::uint64_t id) noexcept { held_.erase(id); }
  void release_brief() noexcept;

  // Whether waiting will free any pages.
  bool is_one_ending(const Roster& roster) const;

 private:
  struct Held {
    Lease lease;
    bool is_brief = false;
    std::uint64_t call = 0;  // The one that made it.
    std::thread::id caller;
  };

  std::unordered_map<std::uint64_t, Held> held_;
};

}  // namespace kvfork
