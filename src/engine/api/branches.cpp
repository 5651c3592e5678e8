#include "kvfork/branches.h"

#include <algorithm>
#include <new>
#include <numeric>
#include <utility>

#include "base/allocation.h"
#include "base/text.h"
#include "engine/jobs/branch_task.h"
#include "engine/jobs/checks.h"
#include "engine/jobs/projection_task.h"
#include "engine/loop/pending_state.h"
#include "kvfork/error.h"
#include "sampler/settings.h"

namespace kvfork {
namespace {

using Tokens = std::optional<std::span<const Token>>;

// Returns the width of a row of `out`.
std::size_t checked_width(const Branches::State& state, std::span<const std::size_t> rows,
                          Tokens tokens, std::span<float> out) {
  for (const std::size_t row : rows) {
    if (row < state.candidates.size()) continue;
    throw InputError(concat("There is no row ", row, " among ", state.candidates.size(),
                            " candidates. Rows count from 0."));
  }
  const std::size_t vocab_size = state.engine->info().vocab_size;
  if (tokens) check_token_ids(*tokens, vocab_size, "tokens");
  const std::size_t width = tokens ? tokens->size() : vocab_size;
  check_output(out, rows.size() * width);
  return width;
}

// It runs on the candidates' hidden states.
Tasks tasks_for(const Branches::State& state, Projection projection) {
  projection.width = state.engine->info().hidden_size;
  projection.hidden = {state.hidden.data(), state.candidates.size() * projection.width};
  return {std::make_shared<ProjectionTask>(std::move(projection), state.engine->partition())};
}

// For a projection that writes to its caller's memory.
void project(const Branches::State& state, Projection projection, const Watcher& watcher) {
  Submission submission(state.engine->loop(), tasks_for(state, std::move(projection)));
  try {
    submission.wait_for_one(watcher);
  } catch (...) {
    submission.cancel_and_wait();
    throw;
  }
}

}  // namespace

Branches::Branches(std::shared_ptr<const State> state) : state_(std::move(state)) {}

std::size_t Branches::size() const { return state_->candidates.size(); }
std::span<const Candidate> Branches::candidates() const { return state_->candidates; }
std::span<const float> Branches::logprobs() const { return state_->logprobs; }

std::span<const float> Branches::hidden() const {
  return {state_->hidden.data(), size() * state_->engine->info().hidden_size};
}

void Branches::next_logits(std::span<const std::size_t> rows, Tokens tokens, std::span<float> out,
                           const Watcher& watcher) const try {
  const std::size_t width = checked_width(*state_, rows, tokens, out);
  if (width == 0) return;
  const auto ask = [&](std::size_t i) {
    return Reduction{.all_logits = out.subspan(i * width, width)};
  };
  Projection projection = {.rows = rows, .ask = ask};
  if (tokens) projection.head_tokens.assign(tokens->begin(), tokens->end());
  project(*state_, std::move(projection), watcher);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Branches::next_logprobs(std::span<const std::size_t> rows, Tokens tokens, std::span<float> out,
                             const Watcher& watcher) const try {
  const std::size_t width = checked_width(*state_, rows, tokens, out);
  if (width == 0) return;
  const auto row = [&](std::size_t i) { return out.subspan(i * width, width); };
  const auto ask = [&](std::size_t i) {
    return tokens ? Reduction{.chosen = *tokens} : Reduction{.all_logits = row(i)};
  };
  const auto take = [&](std::size_t i, const Reduced& answer) {
    std::ranges::copy(answer.chosen_logits, row(i).begin());
    for (float& score : row(i)) score = answer.normaliser.logprob(score);
  };
  project(*state_, {.rows = rows, .ask = ask, .take = take}, watcher);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Pending<std::vector<TokenLogprob>> Branches::start_next_top(std::size_t count) const try {
  check_top_count(count, state_->engine->info().vocab_size, "The number of likeliest tokens");
  const auto top = std::make_shared<std::vector<TokenLogprob>>(size() * count);
  const auto rows = std::make_shared<std::vector<std::size_t>>(count > 0 ? size() : 0);
  std::iota(rows->begin(), rows->end(), 0);
  // The task owns all that it refers to, as it may outlive a Pending that is dropped.
  const auto ask = [count, rows, state = state_](std::size_t) { return Reduction{.top = count}; };
  const auto take = [count, top](std::size_t i, const Reduced& answer) {
    std::ranges::copy(answer.top, &(*top)[i * count]);
  };
  const auto finish = [top](Submission& submission, const Watcher& watcher) {
    submission.wait_for_one(watcher);
    return std::move(*top);
  };
  return submit<std::vector<TokenLogprob>>(
      state_->engine, tasks_for(*state_, {.rows = *rows, .ask = ask, .take = take}), finish);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

std::vector<TokenLogprob> Branches::next_top(std::size_t count, const Watcher& watcher) const {
  return start_next_top(count).get(watcher);
}

}  // namespace kvfork
