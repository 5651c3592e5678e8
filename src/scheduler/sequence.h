#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/prefix_tree.h"
#include "kvfork/types.h"

namespace kvfork {

// A hybrid replays fewer tokens than this rather than keep a snapshot after them.
inline constexpr std::size_t kLeastTokensToFork = kPageTokens;

inline constexpr std::size_t kEveryLayer = std::numeric_limits<std::size_t>::max();

// A question about a sequence that leaves nothing in the cache. Generating, scoring and branching
// differ only in their probes.
struct Probe {
  std::uint32_t anchor = 0;  // It can run once this many tokens are cached.
  std::uint32_t rows = 0;    // Transient tokens to run through the layers.
  std::uint32_t reads = 0;   // Hidden states to project onto the vocabulary.
};

// All that the scheduler knows of a request: tokens to bring into the cache, and probes to run on
// them. Its owner may change the public fields between steps.
class Sequence {
 public:
  // The sequence is the first `prefix_length` ids of `prefix`, then `tokens`. The prefix is shared
  // among sequences, and is folded into `tokens` when the sequence is first admitted.
  std::shared_ptr<const std::vector<Token>> prefix;
  std::size_t prefix_length = 0;
  std::vector<Token> tokens;

  std::size_t reach = 0;       // The length that it may grow to.
  std::size_t importable = 0;  // Leading positions that can be imported rather than computed.
  std::vector<Probe> probes;   // By ascending anchor.
  std::size_t next_probe = 0;
  // How many layers its rows after the prefix go through. If that is not all, the first of them
  // has an id that only sequences of this depth have.
  std::size_t depth = kEveryLayer;
  std::size_t logits_per_read = 0;  // 0 stands for the whole vocabulary.
  std::uint64_t call = 0;           // The sequences of one call have one partition: their leases'.
  // It is the second half of what its user asked for, so what it finds in the cache is no reuse.
  bool is_second_pass = false;
  // It keeps its place and its pages, but has no turn unless it was preempted. Others may wait for
  // those, so its owner must soon clear this or remove it.
  bool is_blocked = false;
  std::size_t drafted = 0;  // Of its last tokens, which may be taken back after the step.

  // These four are for hybrids.
  bool needs_final_state = false;  // It is to be held as a prefix.
  // Others are likely to go on from these positions, so the states there are kept.
  std::size_t call_fork = 0;
  std::size_t own_fork = 0;
  std::vector<std::size_t> known_states;  // Where its prefix or file has snapshots, ascending.

  // Empty while the sequence waits.
  Lease lease;

  std::size_t size() const { return (prefix ? prefix_length : 0) + tokens.size(); }
  std::size_t depth_at(std::size_t position) const {
    return position < prefix_length ? kEveryLayer : depth;
  }
  // The furthest that a turn from there can go, at one depth.
  std::size_t end_of_depth(std::size_t position) const {
    return depth_at(position) == depth ? size() : prefix_length;
  }
  // For PrefixTree::follow().
  std::uint64_t reader() const { return is_second_pass ? 0 : call; }
  bool takes_pages() const { return reach > 0 || size() > 0; }
  bool has_work() const {
    return lease.length() < size() || next_probe < probes.size() || lacks_final_state();
  }
  bool lacks_final_state() const { return needs_final_state && lease.state().position() < size(); }
  // The next probe that has rows, or null.
  const Probe* next_candidate() const {
    const auto rest = std::span(probes).subspan(next_probe);
    const auto found = std::ranges::find_if(rest, [](const Probe& each) { return each.rows > 0; });
    return found == rest.end() ? nullptr : &*found;
  }
  bool may_run_rows() const {
    return lease.length() < std::max(reach, size()) || needs_final_state ||
           next_candidate() != nullptr;
  }

 private:
  friend class Scheduler;

  // In one of its call's two lists, from when it is added until it is removed.
  std::optional<std::list<Sequence*>::iterator> place_;
  bool is_queued_ = false;
  bool is_running_ = false;
  std::uint64_t planned_in_ = 0;  // The last step that gave it a turn.
};

}  // namespace kvfork
