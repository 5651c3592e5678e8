#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <unordered_map>

#include "engine/loop/active_calls.h"

namespace kvfork {

// The step thread's side of every PrefixPin: the leases that keep prefixes in memory. A temporary
// one lasts only while its prefix is written or copied out. Work that lacks pages waits for a
// temporary pin to end, but fails beside a lasting one.
class PinnedPrefixes {
 public:
  // Takes the lease of a request that is about to end, as its call's Pinning says.
  void keep(Request& request);

  // These two ignore an id that was never kept.
  void make_lasting(std::uint64_t id) noexcept;
  void release(std::uint64_t id) noexcept { pins_.erase(id); }
  void release_temporary() noexcept;

  // Frees the pins that no caller has come for in a while, and says whether there were any. Such a
  // caller may be stuck behind the very request that lacks the pages.
  bool release_unclaimed() noexcept;
  bool has_unclaimed() const;
  // Whether waiting will free any pages.
  bool is_one_ending(const ActiveCalls& calls) const;

 private:
  struct Pin {
    Lease lease;
    bool is_temporary = false;
    std::shared_ptr<std::atomic<bool>> is_claimed;  // As in Pinning.
    std::chrono::steady_clock::time_point made = std::chrono::steady_clock::now();
  };

  std::unordered_map<std::uint64_t, Pin> pins_;
};

}  // namespace kvfork
