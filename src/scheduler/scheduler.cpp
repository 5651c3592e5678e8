#include "scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "scheduler/fair_share.h"
#include "scheduler/step.h"

namespace kvfork {
namespace {

// The pages that a sequence needs, beyond its lease's, if it can go on in its last one.
std::size_t pages_lacking(const Sequence& sequence) {
  return ceil_div(sequence.size(), kPageTokens) - sequence.lease.pages().size();
}

}  // namespace

// The same with a copy of its last page, room to generate for a while, and a state of its own.
std::size_t Scheduler::pages_wanted(const Sequence& sequence) const {
  std::size_t state = tree_->snapshot_policy().pages;
  if (state > 0 && (sequence.lease.owns_state() || !sequence.may_run_rows())) state = 0;
  const std::size_t target =
      std::clamp(sequence.reach, sequence.size(), sequence.size() + kPageTokens);
  if (sequence.lease.length() >= target) return state;
  return state + ceil_div(target, kPageTokens) - sequence.lease.length() / kPageTokens;
}

double Scheduler::pages_taken(const Sequence& sequence) const {
  const std::size_t state = sequence.lease.owns_state() ? tree_->snapshot_policy().pages : 0;
  return sequence.lease.proportional_pages() + static_cast<double>(state + pages_wanted(sequence));
}

Scheduler::Scheduler(PrefixTree& tree, Costs costs, std::size_t max_running)
    : tree_(&tree), costs_(costs), max_running_(max_running) {
  running_.reserve(max_running);
}

void Scheduler::add(Sequence& sequence) {
  if (tree_->snapshot_policy().pages == 0) sequence.needs_final_state = false;
  std::list<Sequence*> place = {&sequence};
  if (!queue_of_.contains(sequence.call)) {
    std::list<Queue> made(1);
    std::list<Partition> first(1);
    first.front().id = sequence.lease.partition();
    queue_of_.emplace(sequence.call, made.begin());
    auto partition = std::ranges::find(partitions_, first.front().id, &Partition::id);
    if (partition == partitions_.end()) {
      partition = first.begin();
      partitions_.splice(partitions_.end(), first);
    }
    made.front().partition = partition;
    partition->queues.splice(partition->queues.end(), made);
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
  queue->most_pages = std::max(queue->most_pages, sequence.lease.pages().size());
  if (queue->queued.empty() && queue->planned.empty()) {
    const auto partition = queue->partition;
    partition->queues.erase(queue);
    if (partition->queues.empty()) partitions_.erase(partition);
    queue_of_.erase(sequence.call);
  }
}

Plan Scheduler::plan(const StepLimits& limits) {
  ++step_;
  admit_refused(limits);
  Plan plan = Step(*this, limits).make();
  if (!plan.turns.empty() || !next_depth_) return plan;
  next_depth_.reset();  // The depth that was due had nothing that could run.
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

std::size_t Scheduler::awaited_pages() const {
  std::size_t pages = 0;
  for (const auto& [call, queue] : queue_of_) {
    if (!queue->queued.empty()) pages += queue->most_pages;
  }
  return pages;
}

void Scheduler::enqueue(Sequence& sequence, bool first) {
  const auto queue = queue_of_.at(sequence.call);
  std::list<Sequence*>& queued = queue->queued;
  std::list<Queue>& queues = queue->partition->queues;
  if (first) queues.splice(queues.begin(), queues, queue);
  queued.splice(first ? queued.begin() : queued.end(), queue->planned, *sequence.place_);
  sequence.is_queued_ = true;
}

void Scheduler::dequeue(Sequence& sequence) {
  if (!std::exchange(sequence.is_queued_, false)) return;
  const auto queue = queue_of_.at(sequence.call);
  queue->planned.splice(queue->planned.end(), queue->queued, *sequence.place_);
}

std::optional<Scheduler::Shortage> Scheduler::admit(Sequence& sequence) {
  if (running_.size() == max_running_) return Shortage{.wanted = 1, .lacking = 1};
  running_.push_back(&sequence);  // Before anything that may throw.
  sequence.is_running_ = true;
  Queue& queue = *queue_of_.at(sequence.call);
  ++queue.running;
  ++queue.partition->running;
  if (sequence.prefix) {
    sequence.tokens.insert(sequence.tokens.begin(), sequence.prefix->data(),
                           sequence.prefix->data() + sequence.prefix_length);
    sequence.prefix = nullptr;
  }
  if (!sequence.takes_pages()) return std::nullopt;
  tree_->follow(sequence.lease, sequence.tokens, sequence.reader());

  const bool is_alone = std::ranges::count_if(running_, &Sequence::takes_pages) == 1;
  std::size_t needed = 0;
  for (const Sequence* each : running_) {
    needed += is_alone ? pages_lacking(*each) : pages_wanted(*each);
  }
  if (needed <= tree_->available_pages()) return std::nullopt;
  const Shortage shortage = {.is_of_pages = true,
                             .wanted = pages_taken(sequence),
                             .lacking = static_cast<double>(needed - tree_->available_pages())};
  stop(sequence);
  sequence.lease.reset();
  return shortage;
}

// It runs before the step's first turn, as a sequence that has had one cannot be preempted. In each
// partition it serves the refused call with the fewest running sequences, up to a step's tokens.
void Scheduler::admit_refused(const StepLimits& limits) {
  for (Partition& partition : partitions_) {
    const Queue* neediest = nullptr;
    for (const Queue& queue : partition.queues) {
      if (!queue.was_refused) continue;
      if (neediest == nullptr || queue.running < neediest->running) neediest = &queue;
    }
    if (neediest == nullptr) continue;
    std::size_t tokens = 0;
    for (Sequence* sequence : neediest->queued) {
      if (tokens >= limits.max_rows) break;
      if (!sequence->is_running_ && !admit_by_preempting(*sequence)) break;
      tokens += sequence->size() - sequence->lease.length();
    }
  }
}

bool Scheduler::admit_by_preempting(Sequence& sequence) {
  // Without a running sequence of another call, there is nobody to give way.
  while (running_.size() > queue_of_.at(sequence.call)->running) {
    const std::optional<Shortage> shortage = admit(sequence);
    if (!shortage) return true;
    std::vector<Holding> held;
    held.reserve(running_.size());
    for (Sequence* each : running_) {
      held.push_back({each, shortage->is_of_pages ? pages_taken(*each) : 1});
    }
    const std::vector<Sequence*> preempted =
        choose_preempted(std::move(held), {&sequence, shortage->wanted}, shortage->lacking);
    if (preempted.empty()) break;
    for (Sequence* each : preempted) preempt(*each);
  }
  return false;
}

void Scheduler::stop(Sequence& sequence) {
  if (!std::exchange(sequence.is_running_, false)) return;
  std::erase(running_, &sequence);
  Queue& queue = *queue_of_.at(sequence.call);
  --queue.running;
  --queue.partition->running;
}

void Scheduler::preempt(Sequence& sequence) {
  stop(sequence);
  sequence.lease.reset();
  dequeue(sequence);
  enqueue(sequence, /*first=*/true);
}

}  // namespace kvfork
