#include "engine/runner.h"

#include <algorithm>
#include <chrono>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

// Streams and cancellations wait for a step to end.
constexpr double kStepSeconds = 0.5;
// Multiply-adds a second a thread, until a step has been timed.
constexpr double kFirstGuessOfSpeed = 3e10;
// Up to about this many rows, a step waits for memory, and more rows cost little.
constexpr std::size_t kNearlyFreeRows = 12;

Task& task_of(const Turn& turn) { return static_cast<Task&>(*turn.sequence); }

Costs costs_of(const Transformer& transformer) {
  const Dimensions& d = transformer.dimensions;
  return {.row = transformer.work_per_token(),
          .position = transformer.work_per_position(),
          .read = static_cast<double>(d.vocab_size * d.hidden_size)};
}

std::exception_ptr not_finite(const Strand& strand) {
  return std::make_exception_ptr(ModelError(concat(
      "The model's numbers became infinite or NaN within positions ", strand.position, " to ",
      strand.position + strand.count - 1, ". Check its weights and any prefix or embeddings.")));
}

}  // namespace

Runner::Runner(std::shared_ptr<LoadedModel> model)
    : model_(std::move(model)),
      forward_(model_->transformer, *model_->backend),
      tree_(model_->page_count),
      scheduler_(tree_, costs_of(model_->transformer)),
      work_per_second_(kFirstGuessOfSpeed * static_cast<double>(model_->backend->threads())) {}

void Runner::start(std::shared_ptr<Call> call) {
  std::vector<Task*> tasks;
  for (const auto& task : call->tasks) tasks.push_back(task.get());
  // In prefix order, so that shared tokens are still cached when the next row wants them. Long
  // calls are sorted in runs, so that their results still come roughly in order.
  constexpr std::size_t kRun = 1024;
  for (std::size_t first = 0; first < tasks.size(); first += kRun) {
    const auto run = std::span(tasks).subspan(first, std::min(kRun, tasks.size() - first));
    std::ranges::stable_sort(run, {},
                             [](const Task* task) { return std::tie(task->stem, task->tokens); });
  }
  ++calls_started_;
  for (Task* task : tasks) {
    task->call = calls_started_;
    scheduler_.add(*task);
  }
  if (const Call* key = call.get(); !tasks.empty()) calls_.emplace(key, std::move(call));
}

void Runner::cancel(Task& task) {
  if (task.has_ended) return;
  task.was_cancelled = true;
  end(task, nullptr);
}

void Runner::resume(Task& task) {
  task.is_blocked = false;
  if (!task.has_ended && std::exchange(task.is_parked_, false)) scheduler_.add(task);
}

void Runner::fail_all(const std::exception_ptr& error) {
  for (const auto& [key, call] : calls_) {
    for (const auto& task : call->tasks) end(*task, error);
  }
}

void Runner::make_lasting(std::uint64_t hold) {
  if (const auto held = holds_.find(hold); held != holds_.end()) held->second.is_brief = false;
}

void Runner::release(std::uint64_t hold) { holds_.erase(hold); }

void Runner::release_brief_holds() {
  std::erase_if(holds_, [](const auto& entry) { return entry.second.is_brief; });
}

bool Runner::step() {
  const Profile::Zone zone(model_->profile, Profile::Part::kScheduling);
  const auto started = std::chrono::steady_clock::now();
  park_long_blocked(started);
  const std::vector<Task*> drafting = draft();
  const StepLimits limits = {.work = kStepSeconds * work_per_second_};
  const Plan plan = scheduler_.plan(limits);

  const std::vector<Failure> failures = run(plan);
  if (failures.empty()) {
    commit(plan);
  } else {
    scheduler_.roll_back();
  }
  for (Task* task : drafting) {
    if (task->drafted_ > 0) settle(*task, nullptr);
  }
  for (const Failure& failure : failures) {
    if (failure.error) end(*failure.task, failure.error);
  }

  // Small steps wait for memory, and say nothing of the speed of arithmetic.
  if (failures.empty() && batch_.rows() >= limits.min_rows) {
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
    work_per_second_ = (work_per_second_ + plan.work / took.count()) / 2;
  }
  if (plan.starved != nullptr) return refuse_starved(static_cast<Task&>(*plan.starved));
  return !plan.turns.empty();
}

std::vector<Task*> Runner::draft() {
  std::vector<Task*> drafting;
  const std::vector<Sequence*>& running = scheduler_.running();
  if (running.empty() || running.size() > kNearlyFreeRows / 2) return drafting;
  for (Sequence* sequence : running) {
    Task& task = static_cast<Task&>(*sequence);
    task.drafted_ = task.draft(kNearlyFreeRows / running.size() - 1);
    if (task.drafted_ > 0) drafting.push_back(&task);
  }
  return drafting;
}

std::vector<Runner::Failure> Runner::run(const Plan& plan) {
  batch_.clear();
  std::vector<Failure> failures;
  try {
    failures = import_states(plan);
    if (!failures.empty()) return failures;
    const std::vector<Task*> owners = build_batch(plan);
    if (batch_.rows() > 0) forward_.run(batch_);
    for (const Turn& turn : plan.turns) {
      if (turn.probes > 0) task_of(turn).amend_probes(batch_);
    }
    answers_ = model_->backend->head(*model_->transformer.head, batch_.head_rows);
    if (batch_.rows() == 0) return failures;
    for (const std::size_t strand : model_->backend->failed_strands()) {
      Task& task = *owners[strand];
      // A guess must not fail its row.
      task.stop_drafting();
      failures.push_back({&task, task.drafted_ > 0 ? nullptr : not_finite(batch_.strands[strand])});
    }
  } catch (...) {
    for (const Turn& turn : plan.turns)
      failures.push_back({&task_of(turn), std::current_exception()});
  }
  return failures;
}

std::vector<Runner::Failure> Runner::import_states(const Plan& plan) {
  const Profile::Zone zone(model_->profile, Profile::Part::kImporting);
  TokenStates states;
  for (const Turn& turn : plan.turns) {
    if (!turn.imports) continue;
    Task& task = task_of(turn);
    if (turn.copy) model_->backend->copy_page(*turn.copy);
    const std::size_t end = turn.position + turn.tokens;
    for (std::size_t position = turn.position; position < end; position += states.tokens) {
      const std::size_t slot = position % kPageTokens;
      try {
        if (!task.source(position, std::min(kPageTokens - slot, end - position), states)) {
          task.importable = position;
          return {{&task, nullptr}};
        }
      } catch (...) {
        return {{&task, std::current_exception()}};
      }
      model_->backend->import_states(states, task.lease.pages()[position / kPageTokens], slot);
    }
  }
  return {};
}

std::vector<Task*> Runner::build_batch(const Plan& plan) {
  std::vector<Task*> owners;
  for (const Turn& turn : plan.turns) {
    Task& task = task_of(turn);
    if (!turn.imports && turn.tokens > 0) {
      batch_.strands.push_back({.row = batch_.rows(),
                                .position = turn.position,
                                .count = turn.tokens,
                                .pages = task.lease.pages(),
                                .copy = turn.copy});
      for (std::size_t i = 0; i < turn.tokens; ++i) {
        batch_.inputs.push_back(task.input(turn.position + i));
      }
    }
    for (std::size_t i = 0; i < turn.probes; ++i) task.add_probe(turn.first_probe + i, batch_);
    owners.resize(batch_.strands.size(), &task);
  }
  return owners;
}

void Runner::commit(const Plan& plan) {
  scheduler_.commit(plan);
  stats_.computed_tokens += batch_.rows();
  std::span<const Reduced> answers = answers_;
  for (const Turn& turn : plan.turns) {
    Task& task = task_of(turn);
    const std::size_t reached = turn.position + turn.tokens;
    stats_.cached_tokens += task.note_turn(turn.imports ? reached : turn.position, reached);

    std::exception_ptr error;
    for (std::size_t probe = turn.first_probe; probe < turn.first_probe + turn.probes; ++probe) {
      const auto own = answers.first(task.probes[probe].reads);
      answers = answers.subspan(own.size());
      try {
        if (!error) task.take_probe(probe, own);
      } catch (...) {
        error = std::current_exception();
      }
    }
    settle(task, &turn);
    if (task.is_blocked) task.blocked_since_ = std::chrono::steady_clock::now();
    report(task);
    if (error || !task.has_work()) end(task, error);
  }
}

void Runner::settle(Task& task, const Turn* turn) {
  const std::size_t reached = task.lease.length();
  const std::size_t accepted = task.settle(tree_);
  const std::size_t drafted = std::exchange(task.drafted_, 0);
  if (turn == nullptr) return;
  stats_.drafted_tokens += drafted;
  stats_.accepted_tokens += accepted;
  stats_.computed_tokens -= std::min(turn->tokens, reached - task.lease.length());
}

void Runner::park(Task& task) {
  scheduler_.remove(task);
  task.lease.reset();
  task.is_parked_ = true;
}

void Runner::park_long_blocked(std::chrono::steady_clock::time_point now) {
  const std::vector<Sequence*>& running = scheduler_.running();
  for (std::size_t i = running.size(); i-- > 0;) {
    Task& task = static_cast<Task&>(*running[i]);
    if (task.is_blocked && now - task.blocked_since_ >= kPatience) park(task);
  }
}

bool Runner::refuse_starved(Task& task) {
  const auto is_brief = [](const auto& entry) { return entry.second.is_brief; };
  if (std::ranges::any_of(holds_, is_brief)) return false;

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

  const std::size_t page = model_->page_bytes;
  end(task,
      std::make_exception_ptr(OutOfMemory(concat(
          "A row of ", task.size(), " tokens needs up to ",
          format_bytes((task.size() / kPageTokens + 1) * page), " of cache. The budget is ",
          format_bytes(tree_.capacity() * page), ", of which held prefixes take ",
          format_bytes(tree_.leased_pages() * page), ". Raise memory, or release a prefix."))));
  return true;
}

void Runner::end(Task& task, std::exception_ptr error) {
  if (std::exchange(task.has_ended, true)) return;
  task.error = std::move(error);
  scheduler_.remove(task);
  if (task.hold_id != 0 && !task.error && !task.was_cancelled) {
    task.pages.assign(task.lease.pages().begin(), task.lease.pages().end());
    holds_[task.hold_id] = {std::move(task.lease), task.hold_is_brief};
  }
  // Its call may live long after it.
  task.lease = Lease();
  task.tokens = std::vector<Token>();
  task.stem_hold = nullptr;
  task.source = nullptr;
  report(task);
}

void Runner::report(Task& task) {
  if (!std::exchange(task.has_news_, true)) news_.push_back(&task);
}

std::vector<std::shared_ptr<Call>> Runner::publish() {
  std::vector<std::shared_ptr<Call>> over;
  for (Task* task : news_) {
    task->has_news_ = false;
    Call& call = *task->owner;
    const std::size_t done = task->progress().done;
    call.progress.done += done - std::exchange(task->reported_progress_, done);
    if (task->publish() && !task->has_ended) park(*task);
    if (task->has_ended && --call.unfinished == 0) over.push_back(calls_.extract(&call).mapped());
  }
  news_.clear();
  return over;
}

Stats Runner::stats() const {
  Stats stats = stats_;
  stats.kv_bytes = tree_.used_pages() * model_->page_bytes;
  stats.held_kv_bytes = tree_.leased_pages() * model_->page_bytes;
  return stats;
}

void Runner::clear_cache() { model_->backend->discard_pages(tree_.clear()); }

}  // namespace kvfork
