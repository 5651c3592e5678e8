#include "engine/loop/pinned_prefixes.h"

#include <algorithm>
#include <utility>

namespace kvfork {

void Holds::keep(Task& task) {
  task.pages.assign(task.lease.pages().begin(), task.lease.pages().end());
  held_[task.hold_id] = {.lease = std::move(task.lease),
                         .is_brief = task.hold_is_brief,
                         .call = task.owner->number,
                         .caller = task.owner->caller};
}

void Holds::make_lasting(std::uint64_t id) noexcept {
  if (const auto entry = held_.find(id); entry != held_.end()) entry->second.is_brief = false;
}

void Holds::release_brief() noexcept {
  std::erase_if(held_, [](const auto& entry) { return entry.second.is_brief; });
}

// A later call from a brief hold's own thread comes from its watcher. The hold then waits for that
// call, so no row may wait for the hold.
bool Holds::is_one_ending(const Roster& roster) const {
  return std::ranges::any_of(held_, [&](const auto& entry) {
    const Held& held = entry.second;
    return held.is_brief && !roster.has_call_after(held.call, held.caller);
  });
}

}  // namespace kvfork
