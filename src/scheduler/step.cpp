#include "scheduler/step.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/arithmetic.h"

namespace kvfork {
namespace {

// Attention reads a sequence's keys once a turn, so a step is not cut finer than this among long
// ones.
constexpr double kLeastShare = 0.25;

// The first of those that wait to have had the least of the step, and how many wait.
template <typename List, typename Waits>
auto least_served(List& list, const Waits& waits) {
  auto least = list.end();
  double count = 0;
  for (auto each = list.begin(); each != list.end(); ++each) {
    if (!waits(*each)) continue;
    if (count++ == 0 || each->use.work < least->use.work) least = each;
  }
  return std::pair(least, count);
}

}  // namespace

Plan Scheduler::Step::make() {
  plan_.depth = std::exchange(scheduler_.next_depth_, std::nullopt);
  for (Partition& partition : scheduler_.partitions_) {
    partition.use = {};
    for (Queue& queue : partition.queues) {
      queue.use = {};
      queue.was_refused = false;
    }
  }
  generate();
  take_turns();
  // Those that are part-way go on while another's admission waits for their pages. Indices, because
  // advancing one sequence may preempt later ones.
  const std::vector<Sequence*>& running = scheduler_.running_;
  for (std::size_t i = 0; i < running.size(); ++i) {  // NOLINT(modernize-loop-convert)
    set_limits(*scheduler_.queue_of_.at(running[i]->call), /*share=*/1);
    if (running[i]->is_queued_ && has_room()) advance(*running[i], /*is_urgent=*/false);
  }
  // With no turn planned, the oldest has preempted all the others and still has no page.
  if (plan_.turns.empty() && !scheduler_.has_blocked()) {
    plan_.starved = running.empty() ? first_refused_ : running.front();
  }
  return std::move(plan_);
}

// Beside other partitions, one's generating sequences take turns for a step's work at most.
void Scheduler::Step::generate() {
  const bool is_shared = scheduler_.partitions_.size() > 1;
  std::vector<Sequence*> running = scheduler_.running_;
  if (is_shared) std::ranges::stable_sort(running, {}, &Sequence::planned_in_);
  limits_ = whole_;
  for (Sequence* sequence : running) {
    Use& use = scheduler_.queue_of_.at(sequence->call)->partition->use;
    const bool is_spent = use.work >= whole_.work && use.generating_sequences >= whole_.min_rows;
    if (sequence->is_queued_ || (is_shared && is_spent)) continue;
    if (advance(*sequence, /*is_urgent=*/true)) ++use.generating_sequences;
  }
  generating_work_ = plan_.work;
  generating_rows_ = std::max(rows_, reads_);
}

void Scheduler::Step::take_turns() {
  std::list<Partition>& partitions = scheduler_.partitions_;
  while (const std::optional<Next> chosen = next()) {
    Queue& queue = *chosen->queue;
    Sequence& sequence = *queue.queued.front();
    set_limits(queue, chosen->share);
    if (!has_room()) {
      // Only a call's own generating sequences can leave it less room than the others have.
      if (queue.use.generating_work == 0) return;
      queue.use.is_over = true;
    } else if (!sequence.is_running_ && scheduler_.admit(sequence)) {
      refuse(queue);
    } else {
      std::list<Queue>& queues = queue.partition->queues;
      queues.splice(queues.end(), queues, chosen->queue);
      partitions.splice(partitions.end(), partitions, queue.partition);
      if (!advance(sequence, /*is_urgent=*/false)) queue.use.is_over = true;
    }
  }
}

std::optional<Scheduler::Step::Next> Scheduler::Step::next() const {
  const auto call_waits = [](const Queue& queue) {
    if (queue.use.is_over || queue.queued.empty()) return false;
    // A refusal holds back only those that would take what was lacking.
    return !queue.partition->use.is_over || !queue.queued.front()->takes_pages();
  };
  const auto [partition, partitions] = least_served(
      scheduler_.partitions_,
      [&](const Partition& each) { return std::ranges::any_of(each.queues, call_waits); });
  if (partitions == 0) return std::nullopt;
  const auto [queue, calls] = least_served(partition->queues, call_waits);
  return Next{.queue = queue, .share = std::max(1 / (partitions * calls), kLeastShare)};
}

// Whoever has no running sequence is not overtaken, or small sequences could starve a large one.
void Scheduler::Step::refuse(Queue& queue) {
  if (first_refused_ == nullptr) first_refused_ = queue.queued.front();
  queue.was_refused = queue.use.is_over = true;
  if (queue.running == 0) queue.partition->use.is_over = true;
  if (queue.partition->running > 0) return;
  for (Partition& partition : scheduler_.partitions_) partition.use.is_over = true;
}

// What other calls generate counts for half of the step at most, so it cannot crowd a call out.
void Scheduler::Step::set_limits(const Queue& queue, double share) {
  const double excess =
      std::max(generating_work_ - queue.use.generating_work - whole_.work / 2, 0.0);
  const auto part = [&](std::size_t used, std::size_t most) {
    return std::min(used + static_cast<std::size_t>(std::ceil(share * static_cast<double>(most))),
                    most);
  };
  limits_.work = std::min(whole_.work + excess, plan_.work + share * whole_.work);
  limits_.max_rows = part(std::max(rows_, reads_), whole_.max_rows);
  limits_.min_rows =
      std::min(whole_.min_rows + (excess > 0 ? generating_rows_ : 0), limits_.max_rows);
  limits_.max_imports = part(imports_, whole_.max_imports);
}

bool Scheduler::Step::has_room() const {
  const std::size_t used = std::max(rows_, reads_);
  return used < limits_.max_rows && imports_ < limits_.max_imports &&
         (used < limits_.min_rows || plan_.work < limits_.work);
}

// Gives the sequence its turn, if it has had none. Says whether that covered all its work.
bool Scheduler::Step::advance(Sequence& sequence, bool is_urgent) {
  if (sequence.planned_in_ == scheduler_.step_) return false;
  if (sequence.is_blocked && !sequence.is_queued_) return false;
  PrefixTree& tree = *scheduler_.tree_;
  tree.follow(sequence.lease, sequence.tokens, sequence.reader());
  Turn turn{.sequence = &sequence,
            .position = sequence.lease.length(),
            .imports = sequence.lease.length() < sequence.importable,
            .first_probe = sequence.next_probe};
  // Imports are made before the step's rows are computed, so they cannot build on those.
  if (turn.imports && tree.ends_in_claim(sequence.lease)) return false;

  const double work_before = plan_.work;
  if (turn.imports) {
    claim(sequence, importable(sequence), turn);
    imports_ += turn.tokens;
  } else if (tree.snapshot_policy().pages > 0) {
    scan(sequence, is_urgent, turn);
  } else {
    if (!can_join(sequence.depth_at(turn.position))) return false;
    const std::size_t lacking = sequence.end_of_depth(turn.position) - turn.position;
    claim(sequence, is_urgent ? lacking : std::min(lacking, affordable_rows(turn.position)), turn);
    charge_rows(sequence, turn.position, turn.tokens);
  }
  add_probes(sequence, is_urgent, turn);

  const double work = plan_.work - work_before;
  Queue& queue = *scheduler_.queue_of_.at(sequence.call);
  queue.use.work += work;
  queue.partition->use.work += work;
  if (is_urgent) queue.use.generating_work += work;

  const bool is_covered = sequence.lease.length() == sequence.size() &&
                          !sequence.lacks_final_state() &&
                          turn.first_probe + turn.probes == sequence.probes.size();
  // A sequence that found all it needs still has a turn, so that its owner hears of it.
  if (turn.tokens > 0 || turn.probes > 0 || (turn.scan && !turn.scan->to.empty()) || is_covered) {
    sequence.planned_in_ = scheduler_.step_;
    plan_.turns.push_back(turn);
  }
  if (is_covered) scheduler_.dequeue(sequence);
  return is_covered;
}

// If not, the next step goes to the depth that follows this one's, in a circle.
bool Scheduler::Step::can_join(std::size_t depth) {
  if (plan_.depth.value_or(depth) == depth) return true;
  std::optional<std::size_t>& next = scheduler_.next_depth_;
  if (!next || depth - *plan_.depth < *next - *plan_.depth) next = depth;
  return false;
}

std::size_t Scheduler::Step::importable(const Sequence& sequence) const {
  const std::size_t position = sequence.lease.length();
  const std::size_t end = round_up(position + limits_.max_imports - imports_, kPageTokens);
  return std::min(sequence.importable, end) - position;
}

std::size_t Scheduler::Step::affordable_rows(std::size_t position) const {
  const double affordable = (limits_.work - plan_.work) / row_cost(position);
  const double wanted = std::floor(static_cast<double>(rows_) + affordable + 1);
  const auto tile = static_cast<double>(whole_.tile_rows);
  const double rows = std::clamp(std::ceil(wanted / tile) * tile,
                                 static_cast<double>(std::max(limits_.min_rows, rows_ + 1)),
                                 static_cast<double>(limits_.max_rows));
  return static_cast<std::size_t>(rows) - rows_;
}

// Settles for fewer tokens than it wanted, and preempts only rather than get none.
void Scheduler::Step::claim(Sequence& sequence, std::size_t wanted, Turn& turn) {
  PrefixTree::Claim claim;
  do {
    claim = scheduler_.tree_->claim(sequence.lease, sequence.tokens, wanted, sequence.call);
  } while (claim.count == 0 && wanted > 0 && preempt_younger(sequence));
  turn.tokens = claim.count;
  turn.copy = claim.copy;
}

bool Scheduler::Step::preempt_younger(const Sequence& sequence) {
  const std::vector<Sequence*>& running = scheduler_.running_;
  for (auto victim = running.rbegin(); *victim != &sequence; ++victim) {
    if ((*victim)->planned_in_ == scheduler_.step_) continue;
    scheduler_.preempt(**victim);
    return true;
  }
  return false;
}

// Probes that only read have a budget of their own kind, so those of a step's last rows fit too.
void Scheduler::Step::add_probes(const Sequence& sequence, bool is_urgent, Turn& turn) {
  const bool is_hybrid = scheduler_.tree_->snapshot_policy().pages > 0;
  for (std::size_t i = turn.first_probe; i < sequence.probes.size(); ++i, ++turn.probes) {
    const Probe& probe = sequence.probes[i];
    const bool follows_rows = probe.rows == 0 && probe.anchor > turn.position && !turn.imports;
    if (probe.anchor > sequence.lease.length()) return;
    const std::optional<Turn::Scan>& span = turn.scan;
    const bool is_reached = span && !span->imports && probe.anchor <= span->end;
    if (probe.rows > 0 && is_hybrid && !is_reached) return;
    const bool is_passed = is_reached && probe.anchor >= span->start && probe.anchor < span->end;
    const bool fills_tile = probe.rows == 0 && turn.reads > 0 && reads_ % whole_.tile_rows != 0 &&
                            reads_ < whole_.max_rows;
    if (!is_urgent && !follows_rows && !is_passed && !fills_tile && !has_room()) return;
    charge_rows(sequence, probe.anchor, probe.rows);
    turn.reads += probe.reads;
    reads_ += probe.reads;
    plan_.work += probe.reads * read_cost(sequence);
  }
}

double Scheduler::Step::row_cost(std::size_t position) const {
  return scheduler_.costs_.row + scheduler_.costs_.position * static_cast<double>(position);
}

double Scheduler::Step::read_cost(const Sequence& sequence) const {
  if (sequence.logits_per_read == 0) return scheduler_.costs_.read;
  return scheduler_.costs_.logit * static_cast<double>(sequence.logits_per_read);
}

void Scheduler::Step::charge_rows(const Sequence& sequence, std::size_t position,
                                  std::size_t rows) {
  if (rows > 0) plan_.depth = sequence.depth_at(position);
  rows_ += rows;
  plan_.work += static_cast<double>(rows) * row_cost(position + rows / 2);
}

}  // namespace kvfork
