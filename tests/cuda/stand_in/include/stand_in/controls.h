// How a test sets up the pretended machine, breaks it, and sees what was asked of it.
//
// What CUDA answers with an error code, the stand-in does too. What CUDA leaves undefined, the
// stand-in prints after "CUDA stand-in:", and aborts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace kvfork::stand_in {

struct Card {
  std::string name = "Host stand-in";
  int major = 8;
  int minor = 6;
  std::size_t memory = std::size_t{1} << 30;
  std::size_t shared_memory = std::size_t{99} << 10;  // The least of any card from 8.0 on.
  int multiprocessors = 2;  // So few that small inputs fill the card, and reach the large tiles.
};

// A wrong result, with no error.
enum class Fault : std::uint8_t { kNone, kMatrixProduct, kShuffle };

struct Machine {
  int driver_version = 13000;  // Zero for no driver.
  std::vector<Card> cards = {Card{}};
  Fault fault = Fault::kNone;
  std::uint32_t seed = 1;  // Of the order of blocks, warps and lanes.
};

// Replaces the machine, mends it, and zeroes the counts. Allocations stay. A process starts with
// Machine{}, less its card if CUDA_VISIBLE_DEVICES is empty, and with wrong shuffles if
// KVFORK_STAND_IN_FAULT is "shuffle".
void configure(const Machine& machine);

// Makes one runtime call fail, after `skipped` others. An allocation runs out of memory. A
// synchronisation finds that a kernel crashed, which loses the queued work and fails all later
// calls. A call that releases something still does. Any other has no effect. -1 calls it off.
void fail_call(std::int64_t skipped);

struct Counts {
  std::int64_t calls = 0;
  std::string failed_call;  // The one that fail_call() hit, if any yet.
  // Includes the calls that wait without being asked to: frees, and copies of pageable memory.
  std::int64_t synchronisations = 0;
  std::map<const void*, std::int64_t> launches;  // By kernel.
  // Those that a call needed a context on, which takes a real card's time and memory.
  std::set<int> started_cards;
};
Counts take_counts();  // Since they were last taken.

struct Holdings {
  std::size_t allocations = 0;  // On cards, and pinned.
  std::size_t card_bytes = 0;
  std::size_t pinned_bytes = 0;
  std::size_t streams = 0;

  bool operator==(const Holdings&) const = default;
};
Holdings holdings();

std::string kernel_name(const void* kernel);  // Only an address, without AddressSanitizer.

}  // namespace kvfork::stand_in
