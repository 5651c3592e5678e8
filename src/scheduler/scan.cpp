// A hybrid's turn. Rows can only run from the recurrent state before them, so the turn starts at
// the nearest snapshot, and replays the cached tokens from there on.
#include <algorithm>
#include <span>

#include "base/arithmetic.h"
#include "scheduler/step.h"

namespace kvfork {
namespace {

// A prefix holds each snapshot that a fork would start at, so it passes them one by one. Returns
// the position of the first that the cache lacks, or `target`.
std::size_t hold_states_up_to(std::size_t target, Sequence& sequence, PrefixTree& tree) {
  const std::size_t interval = tree.snapshot_policy().interval;
  const std::vector<std::size_t>& known = sequence.known_states;
  for (Lease& lease = sequence.lease;;) {
    const std::size_t at = lease.state().position();
    // A state under an id that no token has cannot be computed again.
    if (at % interval == 0 ||
        (sequence.tokens[at - 1] < kNoToken && std::ranges::binary_search(known, at))) {
      lease.hold_state();
    }
    const auto next = std::ranges::upper_bound(known, at);
    const std::size_t stop = next != known.end() ? *next : round_up(at + 1, interval);
    if (stop > target) return target;
    tree.seek_state(lease, std::span(sequence.tokens).first(stop));
    if (lease.state().position() < stop) return stop;
  }
}

}  // namespace

void Scheduler::Step::scan(Sequence& sequence, bool is_urgent, Turn& turn) {
  if (!sequence.may_run_rows()) return;
  PrefixTree& tree = *scheduler_.tree_;
  Lease& lease = sequence.lease;
  const std::span<const Token> tokens = sequence.tokens;
  const Probe* const candidate = sequence.next_candidate();
  std::size_t target = std::min(lease.length(), tokens.size() - sequence.drafted);
  if (candidate != nullptr) target = std::min<std::size_t>(target, candidate->anchor);
  if (sequence.needs_final_state) target = hold_states_up_to(target, sequence, tree);

  // Even if it has no rows yet: whoever made that state would otherwise go on in it.
  tree.seek_state(lease, tokens.first(target));
  const bool has_rows =
      candidate != nullptr || lease.length() < tokens.size() || sequence.lacks_final_state();
  if (!has_rows || (lease.state() && lease.state()->is_pending)) return;
  const std::size_t start = lease.state().position();

  const auto stored = std::ranges::upper_bound(sequence.known_states, start);
  if (stored != sequence.known_states.end() && *stored <= std::min(target, sequence.importable)) {
    if (const Snapshots::Pin room = room_for_state(sequence)) {
      tree.move_state(lease, room, tokens.first(*stored), Snapshots::Rank::kUsedOnce, false);
      turn.scan = Turn::Scan{.start = *stored, .end = *stored, .to = room.pages(), .imports = true};
    }
    return;
  }

  if (!can_join(sequence.depth_at(start))) return;
  if (target - start >= kLeastTokensToFork) {
    if (target == lease.length()) sequence.own_fork = target;
    // It is a prompt's work, and waits its turn as one.
    if (is_urgent) return scheduler_.enqueue(sequence, /*first=*/true);
  }
  // The turn ends wherever a snapshot is to stay.
  std::size_t end =
      std::min(sequence.end_of_depth(start), round_up(start + 1, tree.snapshot_policy().interval));
  for (const std::size_t fork : {sequence.own_fork, sequence.call_fork}) {
    if (start < fork) end = std::min(end, fork);
  }
  if (!is_urgent) end = std::min(end, affordable_end(sequence, start));
  turn.scan = Turn::Scan{.start = start, .end = start, .from = lease.state().pages()};
  advance_state(sequence, end, turn);
  charge_rows(sequence, start, turn.scan->end - start);
}

// Settles for less than `end` if pages are short.
void Scheduler::Step::advance_state(Sequence& sequence, std::size_t end, Turn& turn) {
  PrefixTree& tree = *scheduler_.tree_;
  Lease& lease = sequence.lease;
  // Guesses cannot be taken out of a state, so the one before them must last.
  const std::size_t sure = sequence.size() - sequence.drafted;
  Snapshots::Pin room =
      end > sure ? tree.room_for_state(lease, /*may_retreat=*/true) : Snapshots::Pin();
  if (!room) end = std::min(end, sure);
  if (!room && end > turn.scan->start) room = room_for_state(sequence);
  if (!room) return;

  if (end > lease.length()) claim(sequence, end - lease.length(), turn);
  end = std::min(end, lease.length());
  if (end == turn.scan->start) return;
  const bool is_fork = end == sequence.own_fork || end == sequence.call_fork;
  tree.move_state(lease, room, std::span(sequence.tokens).first(end),
                  is_fork ? Snapshots::Rank::kReused : Snapshots::Rank::kCursor,
                  /*may_retreat=*/end > sure);
  turn.scan->end = end;
  turn.scan->to = room.pages();
}

Snapshots::Pin Scheduler::Step::room_for_state(const Sequence& sequence) {
  Snapshots::Pin room;
  do {
    room = scheduler_.tree_->room_for_state(sequence.lease, /*may_retreat=*/false);
  } while (!room && preempt_younger(sequence));
  return room;
}

// A candidate must run as the state passes it, so the two share the step's rows.
std::size_t Scheduler::Step::affordable_end(const Sequence& sequence, std::size_t start) const {
  std::size_t rows = affordable_rows(start);
  std::size_t end = start;
  for (const Probe& probe : std::span(sequence.probes).subspan(sequence.next_probe)) {
    if (probe.anchor < start) continue;
    if (probe.anchor - end >= rows) break;
    if (probe.rows == 0) continue;
    rows -= probe.anchor - end;
    end = probe.anchor;
    if (probe.rows >= rows) return end;
    rows -= probe.rows;
  }
  return end + rows;
}

}  // namespace kvfork
