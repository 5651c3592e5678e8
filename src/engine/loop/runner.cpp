#include "engine/loop/runner.h"

#include <algorithm>
#include <utility>

#include "base/allocation.h"
#include "base/arithmetic.h"
#include "base/text.h"
#include "kvfork/error.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace kvfork {
namespace {

// Streams and cancellations wait for a step to end.
constexpr double kStepSeconds = 0.5;
// Multiply-adds a second a thread, until a step has been timed.
constexpr double kFirstGuessOfSpeed = 3e10;
// Up to about this many rows, a step waits for memory, and more rows cost little.
constexpr std::size_t kNearlyFreeRows = 12;

// A budget that nobody chose is no reason to keep half of the machine's memory for rows that
// nothing has asked for twice.
std::size_t max_used_once(const LoadedModel& model, const ModelOptions& options) {
  constexpr std::size_t kLeastBytes = 1'000'000'000;
  if (options.memory) return model.page_count;
  return std::max(kLeastBytes, model.info.weight_bytes) / model.page_bytes;
}

Task& task_of(Sequence* sequence) { return static_cast<Task&>(*sequence); }

Costs costs_of(const Transformer& transformer) {
  const Dimensions& d = transformer.dimensions;
  return {.row = transformer.work_per_token(),
          .position = transformer.work_per_position(),
          .read = static_cast<double>(d.vocab_size * d.hidden_size)};
}

ModelError not_finite(const Chunk& chunk) {
  return ModelError(concat("The model's numbers became infinite or NaN within positions ",
                           chunk.position, " to ", chunk.position + chunk.count - 1,
                           ". Check its weights and any prefix or embeddings."));
}

OutOfMemory too_large(const Task& task, const PrefixTree& tree, std::size_t page_bytes) {
  return OutOfMemory(concat(
      "A row of ", task.size(), " tokens needs up to ",
      format_bytes((task.size() / kPageTokens + 1) * page_bytes), " of cache. The budget is ",
      format_bytes(tree.capacity() * page_bytes), ", of which held prefixes take ",
      format_bytes(tree.leased_pages() * page_bytes), ". Raise memory, or release a prefix."));
}

}  // namespace

Runner::Runner(std::shared_ptr<LoadedModel> model, const ModelOptions& options)
    : model_(std::move(model)),
      forward_(model_->transformer, *model_->backend),
      tree_(model_->page_count),
      scheduler_(tree_, costs_of(model_->transformer)),
      roster_(scheduler_),
      max_used_once_(max_used_once(*model_, options)),
      work_per_second_(kFirstGuessOfSpeed * static_cast<double>(model_->backend->threads())) {}

bool Runner::step() noexcept {
  const bool has_work = plan_and_run();
  trim_cache();
  return has_work;
}

void Runner::trim_cache() noexcept try {
  if (max_used_once_ >= tree_.capacity()) return;
  tree_.trim(max_used_once_ + scheduler_.awaited_pages());
  // The next steps take a few of the free pages again, which then cost no page fault.
  if (tree_.newly_idle_pages() > max_used_once_ / 8) {
    model_->backend->discard_pages(tree_.idle_pages());
  }
} catch (...) {  // NOLINT(bugprone-empty-catch): the pages are free, and only stay resident.
}

bool Runner::plan_and_run() noexcept {
  const Profile::Zone zone(model_->profile, Profile::Part::kScheduling);
  const Clock::time_point started = Clock::now();
  const StepLimits limits = {.work = kStepSeconds * work_per_second_};
  park_long_blocked(started);

  Plan plan;
  bool has_run = false;
  try {
    draft();
    plan = scheduler_.plan(limits);
    has_run = run(plan);
  } catch (...) {
    fail(plan, current_error());
  }
  if (!has_run) {
    scheduler_.roll_back();
    drop_untried_drafts();
    return true;
  }

  scheduler_.commit(plan);
  stats_.computed_tokens += batch_.rows();
  std::span<const Reduced> answers = answers_;
  for (const Turn& turn : plan.turns) commit(turn, answers);
  drop_untried_drafts();

  // Small steps wait for memory, and say nothing of the speed of arithmetic.
  if (batch_.rows() >= limits.min_rows) {
    const std::chrono::duration<double> took = Clock::now() - started;
    work_per_second_ = (work_per_second_ + plan.work / took.count()) / 2;
  }
  return plan.starved != nullptr ? relieve_starved(task_of(plan.starved)) : !plan.turns.empty();
}

void Runner::park_long_blocked(Clock::time_point now) {
  const std::vector<Sequence*>& running = scheduler_.running();
  for (std::size_t i = running.size(); i-- > 0;) {
    Task& task = task_of(running[i]);
    if (task.is_blocked && now - task.blocked_since_ >= kPatience) roster_.park(task);
  }
}

void Runner::draft() {
  const std::vector<Sequence*>& running = scheduler_.running();
  if (running.size() > kNearlyFreeRows / 2) return;
  for (Sequence* sequence : running) {
    Task& task = *drafting_.emplace_back(&task_of(sequence));
    task.drafted_ = task.draft(kNearlyFreeRows / running.size() - 1);
  }
}

bool Runner::run(const Plan& plan) {
  batch_.clear();
  if (plan.turns.empty()) return true;
  if (!import_states(plan)) return false;

  const std::vector<Task*> owners = build_batch(plan);
  if (batch_.rows() > 0) forward_.run(batch_);
  for (const Turn& turn : plan.turns) {
    if (turn.probes > 0) task_of(turn.sequence).amend_probes(batch_);
  }
  answers_ = model_->backend->head(*model_->transformer.head, batch_.head_rows);
  if (batch_.rows() == 0) return true;

  const std::vector<std::size_t> failed = model_->backend->failed_chunks();
  for (const std::size_t chunk : failed) {
    // A guess must not fail its row.
    if (Task& task = *owners[chunk]; task.drafted_ > 0) {
      task.stop_drafting();
    } else {
      roster_.end(task, std::make_exception_ptr(not_finite(batch_.chunks[chunk])));
    }
  }
  return failed.empty();
}

bool Runner::import_states(const Plan& plan) {
  const Profile::Zone zone(model_->profile, Profile::Part::kImporting);
  TokenStates states;
  for (const Turn& turn : plan.turns) {
    if (!turn.imports) continue;
    Task& task = task_of(turn.sequence);
    if (turn.copy) model_->backend->copy_page(*turn.copy);
    const std::size_t end = turn.position + turn.tokens;
    for (std::size_t position = turn.position; position < end; position += states.tokens) {
      const std::size_t slot = position % kPageTokens;
      try {
        if (!task.source(position, std::min(kPageTokens - slot, end - position), states)) {
          task.importable = position;
          return false;
        }
      } catch (...) {
        roster_.end(task, current_error());
        return false;
      }
      model_->backend->import_states(states, task.lease.pages()[position / kPageTokens], slot);
    }
  }
  return true;
}

std::vector<Task*> Runner::build_batch(const Plan& plan) {
  std::vector<Task*> owners;
  for (const Turn& turn : plan.turns) {
    Task& task = task_of(turn.sequence);
    if (!turn.imports && turn.tokens > 0) {
      batch_.chunks.push_back({.row = batch_.rows(),
                               .position = turn.position,
                               .count = turn.tokens,
                               .pages = task.lease.pages(),
                               .copy = turn.copy});
      for (std::size_t i = 0; i < turn.tokens; ++i) {
        batch_.inputs.push_back(task.input(turn.position + i));
      }
    }
    for (std::size_t i = 0; i < turn.probes; ++i) task.add_probe(turn.first_probe + i, batch_);
    owners.resize(batch_.chunks.size(), &task);
  }
  return owners;
}

// A plan with no turns was cut short, and was to be that of all the running rows.
void Runner::fail(const Plan& plan, const std::exception_ptr& error) {
  for (const Turn& turn : plan.turns) roster_.end(task_of(turn.sequence), error);
  while (plan.turns.empty() && !scheduler_.running().empty()) {
    roster_.end(task_of(scheduler_.running().back()), error);
  }
}

// Takes the turn's answers from the front of `answers`.
void Runner::commit(const Turn& turn, std::span<const Reduced>& answers) {
  Task& task = task_of(turn.sequence);
  const std::size_t reached = turn.position + turn.tokens;
  stats_.cached_tokens += task.note_turn(turn.imports ? reached : turn.position, reached);
  roster_.report(task);

  std::span<const Reduced> own = answers;
  const auto probes = std::span(task.probes).subspan(turn.first_probe, turn.probes);
  for (const Probe& probe : probes) answers = answers.subspan(probe.reads);
  try {
    for (std::size_t i = 0; i < probes.size(); own = own.subspan(probes[i++].reads)) {
      task.take_probe(turn.first_probe + i, own.first(probes[i].reads));
    }
    settle(task, turn);
    if (task.has_work()) return;
    if (task.hold_id != 0) holds_.keep(task);
    roster_.end(task, nullptr);
  } catch (...) {
    roster_.end(task, current_error());
  }
}

void Runner::settle(Task& task, const Turn& turn) {
  const std::size_t reached = task.lease.length();
  stats_.accepted_tokens += task.settle(tree_);
  stats_.drafted_tokens += std::exchange(task.drafted_, 0);
  stats_.computed_tokens -= std::min(turn.tokens, reached - task.lease.length());
  if (task.is_blocked) task.blocked_since_ = Clock::now();
}

void Runner::drop_untried_drafts() {
  for (Task* task : drafting_) {
    if (std::exchange(task->drafted_, 0) > 0 && !task->has_ended) task->settle(tree_);
  }
  drafting_.clear();
}

// Returns false if the row is to wait.
bool Runner::relieve_starved(Task& task) {
  if (holds_.is_one_ending(roster_)) return false;

  task.lease.reset();
  // A row that went on in a copy of its prefix's last page may just fit in that page itself.
  const std::size_t own_pages =
      ceil_div(task.size(), kPageTokens) - ceil_div(task.stem_length, kPageTokens);
  if (task.stem_hold && own_pages <= tree_.available_pages() &&
      !std::exchange(task.has_restarted_, true)) {
    scheduler_.roll_back();
    tree_.clear();
    return true;
  }
  try {
    throw too_large(task, tree_, model_->page_bytes);
  } catch (...) {  // Even the message takes memory.
    roster_.end(task, current_error());
  }
  return true;
}

Stats Runner::stats() {
  trim_cache();  // A prefix may have been released since the last step.
  Stats stats = stats_;
  stats.kv_bytes = tree_.used_pages() * model_->page_bytes;
  stats.held_kv_bytes = tree_.leased_pages() * model_->page_bytes;
  return stats;
}

void Runner::clear_cache() {
  tree_.clear();
  model_->backend->discard_pages(tree_.idle_pages());
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace kvfork
