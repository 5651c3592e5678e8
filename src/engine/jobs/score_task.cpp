#include "engine/jobs/score_task.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

#include "base/text.h"
#include "engine/jobs/checks.h"
#include "kvfork/error.h"
#include "sampler/settings.h"

namespace kvfork {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

void check_set(const TokenSet& set, std::size_t vocab_size, const char* name) {
  if (!set) return;
  check_token_ids(*set, vocab_size, name);
  if (std::ranges::adjacent_find(*set, std::greater_equal()) != set->end()) {
    throw InputError(concat(name, " must be ascending, with no id twice. Sort it."));
  }
}

// A request asks about the distribution after each number of positions from `first` up to `end`.
struct Anchors {
  Anchors(const CheckedPrompt& prompt, const ScoreRequest& request)
      : first(prompt.prefix().size() + request.first),
        first_probed(std::max(first, prompt.first_predicting())),
        end(prompt.size() + (request.after_last ? 1 : 0)) {}

  std::size_t positions_needed() const { return first < end ? end - 1 : 0; }

  std::size_t first;
  // One more than `first` where no distribution is: after nothing, or after bare keys.
  std::size_t first_probed;
  std::size_t end;
};

}  // namespace

CheckedPrompt check_request(Engine& engine, const ScoreRequest& request) {
  CheckedPrompt prompt(engine, request.prompt);
  const std::size_t vocab_size = engine.info().vocab_size;
  check_top_count(request.top_logprobs, vocab_size, "top_logprobs");
  check_set(request.top_among, vocab_size, "top_among");
  check_set(request.mass_of, vocab_size, "mass_of");
  if (request.first > prompt.tokens().size()) {
    throw InputError(concat("first is ", request.first, ", but the text has ",
                            prompt.tokens().size(), " tokens."));
  }
  const Anchors anchors(prompt, request);
  prompt.check_fits(anchors.positions_needed());
  return prompt;
}

ScoreTask::ScoreTask(const CheckedPrompt& prompt, const ScoreRequest& request)
    : top_logprobs_(request.top_logprobs),
      top_among_(request.top_among),
      mass_of_(request.mass_of),
      entropy_(request.entropy) {
  const Anchors anchors(prompt, request);
  input() = prompt.task_input(anchors.positions_needed());
  targets_.assign(prompt.tokens().begin() + static_cast<std::ptrdiff_t>(request.first),
                  prompt.tokens().end());
  if (anchors.first < std::min(anchors.first_probed, anchors.end)) {
    record({.log_mass = kNaN, .entropy = kNaN});
    if (!targets_.empty()) {
      score_.logprobs.push_back(kNaN);
      score_.is_greedy.push_back(false);
      targets_.erase(targets_.begin());
    }
  }
  for (std::size_t anchor = anchors.first_probed; anchor < anchors.end; ++anchor) {
    input().sequence.probes.push_back({.anchor = static_cast<std::uint32_t>(anchor), .reads = 1});
  }
}

void ScoreTask::add_probe(const Sequence& sequence, std::size_t index, Batch& batch) {
  Reduction reduction = {.top = top_logprobs_, .entropy = entropy_};
  if (index < targets_.size()) reduction.chosen = {&targets_[index], 1};
  if (top_among_) reduction.top_among = *top_among_;
  if (mass_of_) reduction.mass_of = *mass_of_;
  batch.head_rows.push_back({hidden_at(sequence, sequence.probes[index].anchor - 1), reduction});
}

void ScoreTask::take_probe(Sequence& /*sequence*/, std::size_t index,
                           std::span<const Reduced> answers) {
  const Reduced& answer = answers.front();
  check_answer(answer);
  record(answer);
  if (mass_of_ && mass_of_->empty()) {
    score_.log_masses.back() = -std::numeric_limits<float>::infinity();
  }
  if (index == targets_.size()) return;
  score_.logprobs.push_back(answer.normaliser.logprob(answer.chosen_logits.front()));
  score_.is_greedy.push_back(answer.greedy == targets_[index]);
}

void ScoreTask::record(const Reduced& answer) {
  if (top_logprobs_ > 0) score_.top_logprobs.push_back(answer.top);
  if (mass_of_) score_.log_masses.push_back(answer.log_mass);
  if (entropy_) score_.entropies.push_back(answer.entropy);
}

// A token counts when it is cached and its probe has run.
Progress ScoreTask::progress(const Sequence& sequence, Progress of_tokens) const {
  const std::size_t unread =
      std::min(sequence.probes.size() - sequence.next_probe, of_tokens.total);
  return {.done = std::min(of_tokens.done, of_tokens.total - unread), .total = of_tokens.total};
}

Score ScoreTask::take_score(const Outcome& outcome) {
  if (outcome.error) return {.error = outcome.error};
  score_.cached_tokens = outcome.cached_tokens;
  return std::move(score_);
}

}  // namespace kvfork
