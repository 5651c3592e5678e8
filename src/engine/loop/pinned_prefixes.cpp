#include "engine/loop/pinned_prefixes.h"

#include <algorithm>
#include <utility>

namespace kvfork {

void PinnedPrefixes::keep(Request& request) {
  const Call& call = *request.owner;
  request.outcome.pinned_pages.assign(request.lease.pages().begin(), request.lease.pages().end());
  request.lease.hold_state();
  request.outcome.pinned_snapshots = request.lease.held_snapshots();
  pins_[call.pinning.id] = {.lease = std::move(request.lease),
                            .is_temporary = call.pinning.is_temporary,
                            .call = call.number,
                            .caller = call.caller};
}

void PinnedPrefixes::make_lasting(std::uint64_t id) noexcept {
  if (const auto entry = pins_.find(id); entry != pins_.end()) entry->second.is_temporary = false;
}

void PinnedPrefixes::release_temporary() noexcept {
  std::erase_if(pins_, [](const auto& entry) { return entry.second.is_temporary; });
}

// A later call from a temporary pin's own thread comes from its watcher. The pin then waits for
// that call, so no request may wait for the pin.
bool PinnedPrefixes::is_one_ending(const ActiveCalls& calls) const {
  return std::ranges::any_of(pins_, [&](const auto& entry) {
    const Pin& pin = entry.second;
    return pin.is_temporary && !calls.has_call_after(pin.call, pin.caller);
  });
}

}  // namespace kvfork
