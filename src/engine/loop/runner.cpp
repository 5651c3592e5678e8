#include "engine/loop/runner.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <variant>

#include "base/allocation.h"
#include "base/arithmetic.h"
#include "base/text.h"
#include "base/thread_pool.h"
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
// Fewer tiles of rows than this would leave a step waiting for memory.
constexpr std::size_t kLeastTiles = 3;
// For this many pages that the cache may keep, one that is free stays resident.
constexpr std::size_t kPagesPerSpare = 8;

// A budget that nobody chose is no reason to keep half of the machine's memory for requests that
// nothing has asked for twice.
std::size_t max_used_once(const LoadedModel& model, const ModelOptions& options) {
  constexpr std::size_t kLeastBytes = 1'000'000'000;
  if (options.memory) return model.page_count;
  return std::max(kLeastBytes, model.info.weight_bytes) / model.page_bytes;
}

// An expert's weights serve only its share of the rows.
std::size_t least_rows(const Needs& needs, const StepShape& shape) {
  return std::min(std::max(kLeastTiles, needs.sparsity) * shape.tile_rows, shape.max_rows);
}

Costs costs_of(const Transformer& transformer) {
  const Dimensions& d = transformer.dimensions;
  return {.row = transformer.needs.work_per_token,
          .position = transformer.needs.work_per_position,
          .read = static_cast<double>(d.vocab_size * d.hidden_size),
          .logit = static_cast<double>(d.hidden_size)};
}

ModelError not_finite(const Chunk& chunk) {
  return ModelError(concat("The model's numbers became infinite or NaN within positions ",
                           chunk.position, " to ", chunk.position + chunk.count - 1,
                           ". Check its weights and any prefix or embeddings."));
}

PrefixError not_replayable(std::size_t position) {
  return {
      PrefixError::Kind::kUnusable,
      concat("Position ", position, " was not made from a token, so a hybrid cannot go on from ",
             "among such positions. Use the whole prefix, or make a shorter one.")};
}

OutOfMemory too_large(const Request& request, const PrefixTree& tree, std::size_t page_bytes) {
  const std::size_t pages = request.size() / kPageTokens + 1 + tree.snapshot_policy().pages;
  return OutOfMemory(
      concat("A row of ", request.size(), " tokens needs up to ", format_bytes(pages * page_bytes),
             " of cache. The budget is ", format_bytes(tree.capacity() * page_bytes),
             ", of which held prefixes take ", format_bytes(tree.leased_pages() * page_bytes),
             ". Raise memory, or release a prefix."));
}

}  // namespace

Runner::Runner(std::shared_ptr<LoadedModel> model, const ModelOptions& options, StepShape shape)
    : model_(std::move(model)),
      limits_{.tile_rows = shape.tile_rows,
              .min_rows = least_rows(model_->transformer.needs, shape),
              .max_rows = shape.max_rows},
      forward_(model_->transformer, *model_->backend),
      tree_(model_->page_count, {model_->snapshot_pages, model_->info.snapshot_interval}),
      scheduler_(tree_, costs_of(model_->transformer), shape.max_sequences),
      calls_(scheduler_),
      max_used_once_(max_used_once(*model_, options)),
      work_per_second_(kFirstGuessOfSpeed * static_cast<double>(model_->backend->threads())) {}

bool Runner::step() noexcept {
  const bool has_work = plan_and_run();
  trim_cache();
  return has_work;
}

void Runner::trim_cache() noexcept try {
  if (max_used_once_ >= tree_.capacity()) return;
  const std::size_t awaited = scheduler_.awaited_pages();
  tree_.trim(max_used_once_ + awaited);
  // Queued rows take the free pages again, and any next step a few, which then cost no page fault.
  if (awaited == 0 && tree_.newly_idle_pages() > max_used_once_ / kPagesPerSpare) {
    model_->backend->discard_pages(tree_.idle_pages());
  }
} catch (...) {  // NOLINT(bugprone-empty-catch): the pages are free, and only stay resident.
}

bool Runner::plan_and_run() noexcept {
  const Profile::Zone zone(model_->profile, Profile::Part::kScheduling);
  const Clock::time_point started = ThreadPool::now();
  limits_.work = kStepSeconds * work_per_second_;
  park_blocked([now = Clock::now()](const Request& request) {
    return now - request.blocked_since >= kPatience;
  });

  Plan plan;
  bool has_run = false;
  try {
    draft();
    plan = scheduler_.plan(limits_);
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
  for (const Turn& turn : plan.turns) {
    commit(turn, answers);
    answers = answers.subspan(turn.reads);
  }
  drop_untried_drafts();
  for (const Turn& turn : plan.turns) start_round(request_of(turn.sequence));

  // Small steps wait for memory, and say nothing of the speed of arithmetic.
  if (batch_.rows() >= limits_.min_rows && plan.depth == kEveryLayer) {
    const std::chrono::duration<double> took = ThreadPool::now() - started;
    work_per_second_ = (work_per_second_ + plan.work / took.count()) / 2;
  }
  if (plan.starved != nullptr) return relieve_starved(request_of(plan.starved));
  if (!plan.turns.empty()) return true;
  // When nothing can run, the peers that they wait for lack the pages or places that they hold.
  return park_blocked([](const Request& request) { return !request.peers.empty(); });
}

template <typename Predicate>
bool Runner::park_blocked(Predicate gives_way) {
  const std::vector<Sequence*>& running = scheduler_.running();
  const std::size_t before = running.size();
  for (std::size_t i = before; i-- > 0;) {
    Request& request = request_of(running[i]);
    if (request.is_blocked && gives_way(request)) calls_.park(request);
  }
  return running.size() < before;
}

// Up to one tile of rows, a step waits for memory, and more rows cost little.
void Runner::draft() {
  const std::vector<Sequence*>& running = scheduler_.running();
  if (running.size() > limits_.tile_rows / 2) return;
  for (Sequence* sequence : running) {
    // After a wrong guess, a hybrid's state first catches up. It would otherwise fall ever further
    // behind.
    const Lease& lease = sequence->lease;
    if (model_->snapshot_pages > 0 && lease.state().position() < lease.length()) continue;
    Request& request = *drafting_.emplace_back(&request_of(sequence));
    request.drafted = request.task->draft(request, limits_.tile_rows / running.size() - 1);
  }
}

bool Runner::run(const Plan& plan) {
  batch_.clear();
  if (plan.turns.empty()) return true;
  if (!import_states(plan) || !import_snapshots(plan) || !check_replays(plan) ||
      !select_heads(plan)) {
    return false;
  }

  const std::vector<Request*> owners = build_batch(plan);
  if (batch_.rows() > 0) forward_.run(batch_, plan.depth.value_or(kEveryLayer));
  for (const Turn& turn : plan.turns) {
    if (turn.probes > 0) request_of(turn.sequence).task->amend_probes(*turn.sequence, batch_);
  }
  run_heads(plan);
  if (!batch_.hidden_reads.empty()) model_->backend->read_hidden(batch_.hidden_reads);
  if (batch_.rows() == 0) return true;

  const std::vector<std::size_t> failed = model_->backend->failed_chunks();
  for (const std::size_t chunk : failed) {
    // A guess must not fail its request.
    if (Request& request = *owners[chunk]; request.drafted > 0) {
      request.task->stop_drafting();
    } else {
      calls_.end(request, std::make_exception_ptr(not_finite(batch_.chunks[chunk])));
    }
  }
  return failed.empty();
}

bool Runner::check_replays(const Plan& plan) {
  for (const Turn& turn : plan.turns) {
    Request& request = request_of(turn.sequence);
    for (std::size_t i = 0; i < turn.replayed(); ++i) {
      const RowInput input = request.row_input(turn.scan->start + i);
      const Token* token = std::get_if<Token>(&input);
      if (token == nullptr || static_cast<std::size_t>(*token) < model_->info.vocab_size) continue;
      calls_.end(request, std::make_exception_ptr(not_replayable(turn.scan->start + i)));
      return false;
    }
  }
  return true;
}

bool Runner::select_heads(const Plan& plan) {
  for (const Turn& turn : plan.turns) {
    Request& request = request_of(turn.sequence);
    if (request.head_tokens.empty() || request.head) continue;
    try {
      request.head = model_->backend->select(*model_->transformer.head, request.head_tokens);
    } catch (...) {
      calls_.end(request, current_error());
      return false;
    }
  }
  return true;
}

std::vector<Request*> Runner::build_batch(const Plan& plan) {
  std::vector<Request*> owners;
  for (const Turn& turn : plan.turns) {
    Request& request = request_of(turn.sequence);
    const std::size_t first_row = batch_.rows();
    if (turn.replayed() > 0) {
      add_rows(request,
               {.position = turn.scan->start, .count = turn.replayed(), .is_replay = true});
    }
    if (!turn.imports && turn.tokens > 0) {
      add_rows(request, {.position = turn.position, .count = turn.tokens, .copy = turn.copy});
    }
    const std::size_t first_candidate = batch_.chunks.size();
    for (std::size_t i = 0; i < turn.probes; ++i) {
      request.task->add_probe(request, turn.first_probe + i, batch_);
    }
    owners.resize(batch_.chunks.size(), &request);
    if (!turn.scan || batch_.rows() == first_row) continue;
    batch_.scans.push_back({.row = first_row,
                            .position = turn.scan->start,
                            .count = turn.scan->end - turn.scan->start,
                            .first_candidate = first_candidate,
                            .candidates = batch_.chunks.size() - first_candidate,
                            .from = turn.scan->from,
                            .to = turn.scan->to});
  }
  return owners;
}

void Runner::add_rows(const Request& request, Chunk chunk) {
  chunk.row = batch_.rows();
  chunk.pages = request.lease.pages();
  batch_.chunks.push_back(chunk);
  request.task->add_taps(chunk, batch_);
  // The pass copies only the layers that it runs, and the prefix's slots must be whole.
  const bool shares_prefix_page =
      chunk.position / kPageTokens * kPageTokens < request.prefix_length;
  if (chunk.copy && shares_prefix_page && request.depth_at(chunk.position) != kEveryLayer) {
    model_->backend->copy_page(*chunk.copy);
  }
  for (std::size_t i = 0; i < chunk.count; ++i) {
    batch_.inputs.push_back(request.row_input(chunk.position + i));
  }
}

// Neighbouring turns that have the same head share a product.
void Runner::run_heads(const Plan& plan) {
  const auto head_of = [&](const Turn& turn) {
    const Request& request = request_of(turn.sequence);
    return request.head ? request.head.get() : model_->transformer.head.get();
  };
  answers_.clear();
  for (auto turn = plan.turns.begin(); turn != plan.turns.end();) {
    const Matrix* const head = head_of(*turn);
    std::size_t reads = 0;
    for (; turn != plan.turns.end() && head_of(*turn) == head; ++turn) reads += turn->reads;
    if (reads == 0) continue;
    std::ranges::move(
        model_->backend->head(*head, std::span(batch_.head_rows).subspan(answers_.size(), reads)),
        std::back_inserter(answers_));
  }
}

// A plan with no turns was cut short, and was to be that of all the running requests.
void Runner::fail(const Plan& plan, const std::exception_ptr& error) {
  for (const Turn& turn : plan.turns) calls_.end(request_of(turn.sequence), error);
  while (plan.turns.empty() && !scheduler_.running().empty()) {
    calls_.end(request_of(scheduler_.running().back()), error);
  }
}

// The turn's answers are at the front of `answers`.
void Runner::commit(const Turn& turn, std::span<const Reduced> answers) {
  Request& request = request_of(turn.sequence);
  if (request.outcome.has_ended) return;  // With a peer.
  const std::size_t reached = turn.replayed() > 0 ? turn.scan->end : turn.position + turn.tokens;
  const std::size_t computed = turn.imports ? 0 : turn.replayed() + turn.tokens;
  stats_.cached_tokens += request.note_turn(reached - computed, reached);
  calls_.report(request);

  try {
    for (std::size_t i = turn.first_probe; i < turn.first_probe + turn.probes; ++i) {
      const std::size_t reads = request.probes[i].reads;
      request.task->take_probe(request, i, answers.first(reads));
      answers = answers.subspan(reads);
    }
    settle(request, turn);
    if (request.has_work()) return;
    if (request.owner->pinning.id != 0) pins_.keep(request);
    calls_.end(request, nullptr);
  } catch (...) {
    calls_.end(request, current_error());
  }
}

void Runner::settle(Request& request, const Turn& turn) {
  const std::size_t reached = request.lease.length();
  stats_.accepted_tokens += request.task->settle(request, tree_);
  stats_.drafted_tokens += std::exchange(request.drafted, 0);
  stats_.computed_tokens -= std::min(turn.tokens, reached - request.lease.length());
  if (request.is_blocked) request.blocked_since = Clock::now();
}

void Runner::start_round(Request& request) {
  const std::span<Request> peers = request.peers;
  if (peers.empty() || request.outcome.has_ended) return;
  if (!std::ranges::all_of(peers, &Request::is_blocked)) return;
  try {
    for (Request& peer : peers) peer.task->start_round(peer, tree_);
    if (!request.has_work()) return calls_.end(request, nullptr);
    for (Request& peer : peers) calls_.resume(peer);
  } catch (...) {
    calls_.end(request, current_error());
  }
}

void Runner::drop_untried_drafts() {
  for (Request* request : drafting_) {
    if (std::exchange(request->drafted, 0) > 0 && !request->outcome.has_ended) {
      request->task->settle(*request, tree_);
    }
  }
  drafting_.clear();
}

// Returns false if the request is to wait.
bool Runner::relieve_starved(Request& request) {
  if (pins_.release_unclaimed()) return true;
  if (pins_.is_one_ending(calls_)) return false;

  request.lease.reset();
  // A request that went on in a copy of its prefix's last page may just fit in that page itself.
  const std::size_t own_pages =
      ceil_div(request.size(), kPageTokens) - ceil_div(request.prefix_length, kPageTokens);
  if (request.prefix_pin && own_pages <= tree_.available_pages() &&
      !std::exchange(request.has_restarted, true)) {
    scheduler_.roll_back();
    tree_.clear();
    return true;
  }
  try {
    throw too_large(request, tree_, model_->page_bytes);
  } catch (...) {  // Even the message takes memory.
    calls_.end(request, current_error());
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
