#include "scheduler/scheduler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/arithmetic.h"

namespace kvfork {
namespace {

// A step ends at a multiple of this many rows where it can, which fills the tiles of its products.
constexpr double kRowGrain = 12;

// The pages that a sequence needs, beyond its lease's, if it can go on in its last one.
std::size_t pages_lacking(const Sequence& sequence) {
  return ceil_div(sequence.size(), kPageTokens) - sequence.lease.pages().size();
}

// The same with a copy of its last page, and room to generate for a while.
std::size_t pages_wanted(const Sequence& sequence) {
  const std::size_t target =
      std::clamp(sequence.reach, sequence.size(), sequence.size() + kPageTokens);
  if (sequence.lease.length() >= target) return 0;
  return ceil_div(target, kPageTokens) - sequence.lease.length() / kPageTokens;
}

}  // namespace

// One plan in the making.
class Scheduler::Step {
 public:
  Step(Scheduler& scheduler, const StepLimits& limits) : scheduler_(scheduler), limits_(limits) {}

  Plan make() {
    // Indices, because advancing one sequence may preempt later ones.
    const std::vector<Sequence*>& running = scheduler_.running_;
    for (std::size_t i = 0; i < running.size(); ++i) {  // NOLINT(modernize-loop-convert)
      if (!running[i]->is_queued_) advance(*running[i], /*is_urgent=*/true);
    }
    take_turns();
    // Those that are part-way go on while another's admission waits for their pages.
    for (std::size_t i = 0; i < running.size() && has_room(); ++i) {
      advance(*running[i], /*is_urgent=*/false);
    }
    if (plan_.turns.empty() && !scheduler_.has_blocked()) plan_.starved = stuck();
    return std::move(plan_);
  }

 private:
  bool has_room() const {
    const std::size_t used = std::max(rows_, reads_);
    return used < limits_.max_rows && imports_ < limits_.max_imports &&
           (used < limits_.min_rows || plan_.work < limits_.work);
  }

  void take_turns() {
    std::list<Queue>& queues = scheduler_.queues_;
    while (!queues.empty() && has_room()) {
      Sequence& sequence = *queues.front().queued.front();
      // A sequence that is refused keeps the turn, or small ones could starve it.
      if (!sequence.is_running_ && !scheduler_.admit(sequence)) return;
      queues.splice(queues.end(), queues, queues.begin());
      if (!advance(sequence, /*is_urgent=*/false)) return;
    }
  }

  // Gives the sequence its turn, if it has had none. Says whether that covered all its work.
  bool advance(Sequence& sequence, bool is_urgent) {
    if (sequence.planned_in_ == scheduler_.step_) return false;
    if (sequence.is_blocked && !sequence.is_queued_) return false;
    PrefixTree& tree = *scheduler_.tree_;
    tree.follow(sequence.lease, sequence.tokens);
    Turn turn{.sequence = &sequence,
              .position = sequence.lease.length(),
              .imports = sequence.lease.length() < sequence.importable,
              .first_probe = sequence.next_probe};
    // Imports are made before the step's rows are computed, so they cannot build on those.
    if (turn.imports && tree.ends_in_claim(sequence.lease)) return false;

    const std::size_t wanted =
        turn.imports ? importable(sequence) : computable(sequence, is_urgent);
    claim(sequence, wanted, turn);
    if (turn.imports) {
      imports_ += turn.tokens;
    } else {
      charge(turn.position, turn.tokens, 0);
    }
    add_probes(sequence, is_urgent, turn);

    const bool is_covered = sequence.lease.length() == sequence.size() &&
                            turn.first_probe + turn.probes == sequence.probes.size();
    // A sequence that found all it needs still has a turn, so that its owner hears of it.
    if (turn.tokens > 0 || turn.probes > 0 || is_covered) {
      sequence.planned_in_ = scheduler_.step_;
      plan_.turns.push_back(turn);
    }
    if (is_covered) scheduler_.dequeue(sequence);
    return is_covered;
  }

  std::size_t importable(const Sequence& sequence) const {
    const std::size_t position = sequence.lease.length();
    const std::size_t end = round_up(position + limits_.max_imports - imports_, kPageTokens);
    return std::min(sequence.importable, end) - position;
  }

  std::size_t computable(const Sequence& sequence, bool is_urgent) const {
    const std::size_t position = sequence.lease.length();
    const std::size_t lacking = sequence.size() - position;
    if (is_urgent) return lacking;
    const double affordable = (limits_.work - plan_.work) / row_cost(position);
    const double wanted = std::floor(static_cast<double>(rows_) + affordable + 1);
    const double rows = std::clamp(std::ceil(wanted / kRowGrain) * kRowGrain,
                                   static_cast<double>(std::max(limits_.min_rows, rows_ + 1)),
                                   static_cast<double>(limits_.max_rows));
    return std::min(lacking, static_cast<std::size_t>(rows) - rows_);
  }

  // Settles for fewer tokens than it wanted, and preempts only rather than get none.
  void claim(Sequence& sequence, std::size_t wanted, Turn& turn) {
    PrefixTree::Claim claim;
    do {
      claim = scheduler_.tree_->claim(sequence.lease, sequence.tokens, wanted);
    } while (claim.count == 0 && wanted > 0 && preempt_younger(sequence));
    turn.tokens = claim.count;
    turn.copy = claim.copy;
  }

  bool preempt_younger(const Sequence& sequence) {
    const std::vector<Sequence*>& running = scheduler_.running_;
    for (auto victim = running.rbegin(); *victim != &sequence; ++victim) {
      if ((*victim)->planned_in_ == scheduler_.step_) continue;
      scheduler_.preempt(**victim);
      return true;
    }
    return false;
  }

  // Probes that only read have a budget of their own kind, so those of a step's last rows fit too.
  void add_probes(const Sequence& sequence, bool is_urgent, Turn& turn) {
    for (std::size_t i = turn.first_probe; i < sequence.probes.size(); ++i, ++turn.probes) {
      const Probe& probe = sequence.probes[i];
      const bool follows_rows = probe.rows == 0 && probe.anchor > turn.position && !turn.imports;
      if (probe.anchor > sequence.lease.length()) return;
      if (!is_urgent && !follows_rows && !has_room()) return;
      charge(probe.anchor, probe.rows, probe.reads);
    }
  }

  double row_cost(std::size_t position) const {
    return scheduler_.costs_.row + scheduler_.costs_.position * static_cast<double>(position);
  }

  void charge(std::size_t position, std::size_t rows, std::size_t reads) {
    rows_ += rows;
    reads_ += reads;
    plan_.work += static_cast<double>(rows) * row_cost(position + rows / 2) +
                  static_cast<double>(reads) * scheduler_.costs_.read;
  }

  // With no turn planned, the oldest has preempted all the others and still has no page.
  Sequence* stuck() const {
    if (!scheduler_.running_.empty()) return scheduler_.running_.front();
    return scheduler_.queues_.empty() ? nullptr : scheduler_.queues_.front().queued.front();
  }

  Scheduler& scheduler_;
  const StepLimits& limits_;
  Plan plan_;
  std::size_t rows_ = 0;
  std::size_t reads_ = 0;
  std::size_t imports_ = 0;
};

Scheduler::Scheduler(PrefixTree& tree, Costs costs, std::size_t max_running)
    : tree_(&tree), costs_(costs), max_running_(max_running) {
  running_.reserve(max_running);
}

void Scheduler::add(Sequence& sequence) {
  std::list<Sequence*> place = {&sequence};
  if (!queue_of_.contains(sequence.call)) {
    std::list<Queue> made(1);
    queue_of_.emplace(sequence.call, made.begin());
    resting_.splice(resting_.end(), made);
  }
  sequence.place_ = place.begin();
  std::list<Sequence*>& planned = queue_of_.at(sequence.call)->planned;
  planned.splice(planned.end(), place);
  enqueue(sequence, /*first=*/false);
}

void Scheduler::remove(Sequence& sequence) noexcept {
  if (!sequence.place_) return;
  stop(sequence);
  dequeue(sequence);
  const auto queue = queue_of_.at(sequence.call);
  queue->planned.erase(*std::exchange(sequence.place_, std::nullopt));
  if (queue->queued.empty() && queue->planned.empty()) {
    resting_.erase(queue);
    queue_of_.erase(sequence.call);
  }
}

Plan Scheduler::plan(const StepLimits& limits) {
  ++step_;
  return Step(*this, limits).make();
}

void Scheduler::commit(const Plan& plan) noexcept {
  tree_->commit();
  for (const Turn& turn : plan.turns) turn.sequence->next_probe += turn.probes;
}

void Scheduler::roll_back() noexcept {
  while (!running_.empty()) preempt(*running_.back());
  tree_->roll_back();
}

bool Scheduler::has_blocked() const { return std::ranges::any_of(running_, &Sequence::is_blocked); }

void Scheduler::enqueue(Sequence& sequence, bool first) {
  const auto queue = queue_of_.at(sequence.call);
  std::list<Sequence*>& queued = queue->queued;
  if (queued.empty()) queues_.splice(queues_.end(), resting_, queue);
  if (first) queues_.splice(queues_.begin(), queues_, queue);
  queued.splice(first ? queued.begin() : queued.end(), queue->planned, *sequence.place_);
  sequence.is_queued_ = true;
}

void Scheduler::dequeue(Sequence& sequence) {
  if (!std::exchange(sequence.is_queued_, false)) return;
  const auto queue = queue_of_.at(sequence.call);
  queue->planned.splice(queue->planned.end(), queue->queued, *sequence.place_);
  if (queue->queued.empty()) resting_.splice(resting_.end(), queues_, queue);
}

bool Scheduler::admit(Sequence& sequence) {
  if (running_.size() == max_running_) return false;
  running_.push_back(&sequence);  // Before anything that may throw.
  sequence.is_running_ = true;
  if (sequence.stem) {
    sequence.tokens.insert(sequence.tokens.begin(), sequence.stem->data(),
                           sequence.stem->data() + sequence.stem_length);
    sequence.stem = nullptr;
  }
  tree_->follow(sequence.lease, sequence.tokens);

  std::size_t needed = 0;
  for (const Sequence* each : running_) {
    needed += running_.size() == 1 ? pages_lacking(*each) : pages_wanted(*each);
  }
  if (needed <= tree_->available_pages()) return true;
  stop(sequence);
  sequence.lease.reset();
  return false;
}

void Scheduler::stop(Sequence& sequence) {
  if (std::exchange(sequence.is_running_, false)) std::erase(running_, &sequence);
}

void Scheduler::preempt(Sequence& sequence) {
  stop(sequence);
  sequence.lease.reset();
  dequeue(sequence);
  enqueue(sequence, /*first=*/true);
}

}  // namespace kvfork
