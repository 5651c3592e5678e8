// Decides what each step does. It sees integers only.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "cache/prefix_tree.h"
#include "scheduler/sequence.h"

namespace kvfork {

// What one sequence does in a step. Its lease already covers these tokens.
struct Turn {
  // The positions that a hybrid's recurrent state goes through. Those before `position` are
  // replayed. Probes can have rows only from the first to the last.
  struct Scan {
    std::size_t start = 0;
    std::size_t end = 0;
    std::span<const PageId> from;  // Empty at position 0.
    std::span<const PageId> to;    // Empty if the state stays as it is.
    bool imports = false;          // If so, `to` is imported, and no rows run.
  };

  std::size_t replayed() const { return scan ? scan->end - scan->start - tokens : 0; }

  Sequence* sequence = nullptr;
  std::size_t position = 0;
  std::size_t tokens = 0;
  bool imports = false;  // Whether the tokens are imported, before any are computed.
  std::optional<PageCopy> copy;
  std::size_t first_probe = 0;
  std::size_t probes = 0;
  std::size_t reads = 0;  // Of those probes.
  std::optional<Scan> scan;
};

struct Plan {
  std::vector<Turn> turns;  // A turn may read slots that earlier ones fill.
  double work = 0;
  std::optional<std::size_t> depth;  // Of all its rows.
  // Set, with no turns, when this sequence cannot go on even with the cache to itself.
  Sequence* starved = nullptr;
};

// Work, in any one unit.
struct Costs {
  double row = 1;
  double position = 0;  // More for a row, for each position that it attends to.
  double read = 0;      // Onto the whole vocabulary.
  double logit = 0;     // For each logit of a narrower read.
};

struct StepLimits {
  double work = 0;
  // A step ends at a multiple of this many rows or reads where it can, which fills its products.
  std::size_t tile_rows = 1;
  // A step takes this many rows or reads whatever the work, as fewer would use the machine badly.
  std::size_t min_rows = 1;
  std::size_t max_rows = 1;
  std::size_t max_imports = 1024;
};

// Sequences that are generating go first, so that streams stay prompt. The rest of a step is shared
// among partitions, and within each among calls: whichever has had the least of it starts or
// continues a sequence. A sequence is admitted only when the step has room for it and the cache has
// pages for it, so it finds whatever earlier sequences have computed or are computing.
//
// A sequence that is refused takes the places or the pages of those who have more than their share.
// When running sequences outgrow the cache, the youngest go back to wait, and the oldest always
// advances. Sequences of different depths take turns for whole steps.
class Scheduler {
 public:
  Scheduler(PrefixTree& tree, Costs costs, std::size_t max_running);

  // The sequence must stay where it is until it is removed. Those of a call start in this order.
  void add(Sequence& sequence);
  // Its lease is left to its owner. Removing a sequence that is not here does nothing.
  void remove(Sequence& sequence) noexcept;

  // Follow it with commit() or roll_back(). No turns means that nothing can be done. If it
  // throws, follow it with roll_back(): the sequence that lacked memory is among the running ones.
  Plan plan(const StepLimits& limits);
  void commit(const Plan& plan) noexcept;
  // Sends every running sequence back to wait, and drops the step's claims.
  void roll_back() noexcept;

  const std::vector<Sequence*>& running() const { return running_; }
  bool has_blocked() const;  // Among those.
  // The most that waiting sequences may want of their calls' finished ones. A call's sequences
  // start in prefix order, so that is one sequence's pages for each call.
  std::size_t awaited_pages() const;

 private:
  // What a call or a partition has had of the step at hand.
  struct Use {
    double work = 0;
    double generating_work = 0;            // Counted for a call.
    std::size_t generating_sequences = 0;  // Counted for a partition.
    bool is_over = false;                  // It gets no more turns.
  };
  struct Partition;
  // One call's sequences. They and the queues move within lists by splicing, which cannot fail.
  struct Queue {
    std::list<Partition>::iterator partition;
    std::list<Sequence*> queued;  // Those that wait, or have not yet had all their work planned.
    std::list<Sequence*> planned;
    std::size_t running = 0;
    std::size_t most_pages = 0;  // That a sequence had when it was removed.
    Use use;
    bool was_refused = false;  // In the last step.
  };
  struct Partition {
    std::size_t id = 0;
    std::list<Queue> queues;  // The one that has waited longest for a turn first.
    std::size_t running = 0;
    Use use;
  };
  // Why a sequence was not admitted.
  struct Shortage {
    bool is_of_pages = false;  // Or else of places among the running sequences.
    double wanted = 0;
    double lacking = 0;
  };
  class Step;

  void enqueue(Sequence& sequence, bool first);
  void dequeue(Sequence& sequence);
  std::size_t pages_wanted(const Sequence& sequence) const;
  double pages_taken(const Sequence& sequence) const;
  std::optional<Shortage> admit(Sequence& sequence);
  void admit_refused(const StepLimits& limits);
  bool admit_by_preempting(Sequence& sequence);
  void stop(Sequence& sequence);
  void preempt(Sequence& sequence);

  PrefixTree* tree_;
  Costs costs_;
  std::size_t max_running_;
  std::uint64_t step_ = 0;
  std::optional<std::size_t> next_depth_;  // One that the last step left waiting.

  std::vector<Sequence*> running_;   // The oldest first.
  std::list<Partition> partitions_;  // The one that has waited longest for a turn first.
  std::unordered_map<std::uint64_t, std::list<Queue>::iterator> queue_of_;
};

}  // namespace kvfork
