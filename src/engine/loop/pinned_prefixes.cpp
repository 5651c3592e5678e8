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
                            .is_claimed = call.pinning.is_claimed};
}

void PinnedPrefixes::make_lasting(std::uint64_t id) noexcept {
  if (const auto entry = pins_.find(id); entry != pins_.end()) entry->second.is_temporary = false;
}

void PinnedPrefixes::release_temporary() noexcept {
  std::erase_if(pins_, [](const auto& entry) { return entry.second.is_temporary; });
}

bool PinnedPrefixes::release_unclaimed() noexcept {
  const auto long_ago = std::chrono::steady_clock::now() - std::chrono::seconds(2);
  return std::erase_if(pins_, [&](const auto& entry) {
           const Pin& pin = entry.second;
           return pin.is_claimed && pin.made < long_ago && !pin.is_claimed->exchange(true);
         }) > 0;
}

bool PinnedPrefixes::has_unclaimed() const {
  return std::ranges::any_of(
      pins_, [](const auto& pin) { return pin.second.is_claimed && !*pin.second.is_claimed; });
}

// No request may wait for a pin that is itself waiting for a call.
bool PinnedPrefixes::is_one_ending(const ActiveCalls& calls) const {
  return std::ranges::any_of(pins_, [](const auto& pin) { return pin.second.is_temporary; }) &&
         !calls.hold_up_a_pin();
}

}  // namespace kvfork
