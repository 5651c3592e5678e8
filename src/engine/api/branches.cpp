#include "kvfork/branches.h"

#include <algorithm>
#include <functional>
#include <new>
#include <numeric>
#include <utility>

#include "base/allocation.h"
#include "base/text.h"
#include "engine/jobs/branch_task.h"
#include "engine/jobs/checks.h"
#include "kvfork/error.h"
#include "sampler/settings.h"

namespace kvfork {
namespace {

using Tokens = std::optional<std::span<const Token>>;

// Projects candidates' hidden states between the engine's steps, a few at a time, so that other
// calls and the watcher get their turns.
class Projection {
 public:
  Projection(const Branches::State& state, std::span<const std::size_t> rows,
             const Watcher& watcher)
      : state_(state), rows_(rows), watcher_(watcher) {
    for (const std::size_t row : rows) {
      if (row < state.candidates.size()) continue;
      throw InputError(concat("There is no row ", row, " among ", state.candidates.size(),
                              " candidates. Rows count from 0."));
    }
  }

  // Returns the width of a row of `out`.
  std::size_t checked_width(Tokens tokens, std::span<float> out) const {
    const std::size_t vocab_size = state_.engine->info().vocab_size;
    if (tokens) check_token_ids(*tokens, vocab_size, "tokens");
    const std::size_t width = tokens ? tokens->size() : vocab_size;
    check_output(out, rows_.size() * width);
    return width;
  }

  // The head has only `columns`, if they are given. Both functions get an index into the rows.
  void run(Tokens columns, const std::function<Reduction(std::size_t)>& ask,
           const std::function<void(std::size_t, const Reduced&)>& take) const {
    constexpr std::size_t kChunkRows = 288;
    const std::size_t width = state_.engine->info().hidden_size;
    const auto keeps_backend = state_.engine->keep_model();  // It must outlive `selected`.
    std::unique_ptr<const Matrix> selected;
    std::vector<HeadRow> chunk;
    std::vector<Reduced> answers;
    for (std::size_t first = 0; first < rows_.size(); first += chunk.size()) {
      chunk.clear();
      for (std::size_t i = first; i < std::min(first + kChunkRows, rows_.size()); ++i) {
        chunk.push_back({state_.hidden.data() + rows_[i] * width, ask(i)});
      }
      state_.engine->loop().call([&](Runner& runner) {
        const LoadedModel& model = runner.model();
        const Matrix& head = *model.transformer.head;
        if (columns && !selected) selected = model.backend->select(head, *columns);
        answers = model.backend->head(selected ? *selected : head, chunk);
      });
      for (std::size_t i = 0; i < answers.size(); ++i) {
        check_answer(answers[i]);
        if (take) take(first + i, answers[i]);
      }
      if (watcher_) watcher_({.done = first + chunk.size(), .total = rows_.size()});
    }
  }

 private:
  const Branches::State& state_;
  std::span<const std::size_t> rows_;
  const Watcher& watcher_;
};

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
  const Projection projection(*state_, rows, watcher);
  const std::size_t width = projection.checked_width(tokens, out);
  if (width == 0) return;
  projection.run(
      tokens, [&](std::size_t i) { return Reduction{.all_logits = out.subspan(i * width, width)}; },
      nullptr);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Branches::next_logprobs(std::span<const std::size_t> rows, Tokens tokens, std::span<float> out,
                             const Watcher& watcher) const try {
  const Projection projection(*state_, rows, watcher);
  const std::size_t width = projection.checked_width(tokens, out);
  if (width == 0) return;
  const auto row = [&](std::size_t i) { return out.subspan(i * width, width); };
  projection.run(
      std::nullopt,
      [&](std::size_t i) {
        return tokens ? Reduction{.chosen = *tokens} : Reduction{.all_logits = row(i)};
      },
      [&](std::size_t i, const Reduced& answer) {
        std::ranges::copy(answer.chosen_logits, row(i).begin());
        for (float& score : row(i)) score = answer.normaliser.logprob(score);
      });
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

std::vector<TokenLogprob> Branches::next_top(std::size_t count, const Watcher& watcher) const try {
  check_top_count(count, state_->engine->info().vocab_size, "The number of likeliest tokens");
  std::vector<TokenLogprob> top(size() * count);
  std::vector<std::size_t> rows(count > 0 ? size() : 0);
  std::iota(rows.begin(), rows.end(), 0);
  Projection(*state_, rows, watcher)
      .run(
          std::nullopt, [&](std::size_t) { return Reduction{.top = count}; },
          [&](std::size_t i, const Reduced& answer) {
            std::ranges::copy(answer.top, &top[i * count]);
          });
  return top;
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

}  // namespace kvfork
