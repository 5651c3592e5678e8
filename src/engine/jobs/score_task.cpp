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

bool uses_lens(const CheckedPrompt& prompt, const ScoreRequest& request) {
  return request.layer && *request.layer < prompt.info().layers;
}

// The cache has only the last layer's state of a prefix, so the lens runs its last token again.
std::size_t first_predicting(const CheckedPrompt& prompt, const ScoreRequest& request) {
  const std::span<const Token> prefix = prompt.prefix();
  const bool has_no_state =
      uses_lens(prompt, request) && !prefix.empty() && prefix.back() == kNoToken;
  return has_no_state ? prefix.size() + 1 : prompt.first_predicting();
}

// A request asks about the distribution after each number of positions from `first` up to `end`.
struct Anchors {
  Anchors(const CheckedPrompt& prompt, const ScoreRequest& request)
      : first(prompt.prefix().size() + request.first),
        first_probed(std::max(first, first_predicting(prompt, request))),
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
  prompt.check_has_head();
  prompt.check_layer(request.layer.value_or(0));
  if (request.next_logprobs) {
    if (!request.after_last) throw InputError("next_logprobs goes with after_last. Set that too.");
    if (request.next_among) check_token_ids(*request.next_among, vocab_size, "tokens");
    prompt.check_predicts(prompt.size());
    if (prompt.size() < first_predicting(prompt, request)) {
      throw InputError("Learned vectors have no state at that layer. Put a token after them.");
    }
  }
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
    : asked_(request), vocab_size_(prompt.info().vocab_size) {
  asked_.prompt = {};
  const Anchors anchors(prompt, request);
  const std::size_t length = anchors.positions_needed();
  input() =
      uses_lens(prompt, request)
          ? prompt.task_input(length, std::min(anchors.first_probed - 1, prompt.prefix().size()),
                              request.layer.value_or(0), /*is_private=*/false)
          : prompt.task_input(length);
  targets_.assign(prompt.tokens().begin() + static_cast<std::ptrdiff_t>(request.first),
                  prompt.tokens().end());
  if (anchors.first < std::min(anchors.first_probed, anchors.end)) {
    record({.log_mass = kNaN, .entropy = kNaN});
    if (!targets_.empty()) {
      score_.logprobs.push_back(kNaN);
      score_.is_greedy.push_back(false);
      if (asked_.ranks) score_.ranks.push_back(0);
      targets_.erase(targets_.begin());
    }
  }
  for (std::size_t anchor = anchors.first_probed; anchor < anchors.end; ++anchor) {
    input().sequence.probes.push_back(read_after(anchor));
  }
}

void ScoreTask::add_probe(const Sequence& sequence, std::size_t index, Batch& batch) {
  Reduction reduction = {.top = asked_.top_logprobs, .entropy = asked_.entropy};
  if (index < targets_.size()) {
    reduction.chosen = {&targets_[index], 1};
    reduction.rank = asked_.ranks;
  } else if (asked_.next_logprobs && asked_.next_among) {
    reduction.chosen = *asked_.next_among;
  } else if (asked_.next_logprobs) {
    score_.next_logprobs.resize(vocab_size_);
    reduction.all_logits = score_.next_logprobs;
  }
  if (asked_.top_among) reduction.top_among = *asked_.top_among;
  if (asked_.mass_of) reduction.mass_of = *asked_.mass_of;
  batch.head_rows.push_back({hidden_at(sequence, sequence.probes[index].anchor - 1), reduction});
}

void ScoreTask::take_probe(Sequence& /*sequence*/, std::size_t index,
                           std::span<const Reduced> answers) {
  const Reduced& answer = answers.front();
  check_answer(answer);
  record(answer);
  if (asked_.mass_of && asked_.mass_of->empty()) {
    score_.log_masses.back() = -std::numeric_limits<float>::infinity();
  }
  if (index == targets_.size()) {
    if (asked_.next_among) score_.next_logprobs = answer.chosen_logits;
    for (float& score : score_.next_logprobs) score = answer.normaliser.logprob(score);
    return;
  }
  if (asked_.ranks) score_.ranks.push_back(answer.rank);
  score_.logprobs.push_back(answer.normaliser.logprob(answer.chosen_logits.front()));
  score_.is_greedy.push_back(answer.greedy == targets_[index]);
}

void ScoreTask::record(const Reduced& answer) {
  if (asked_.top_logprobs > 0) score_.top_logprobs.push_back(answer.top);
  if (asked_.mass_of) score_.log_masses.push_back(answer.log_mass);
  if (asked_.entropy) score_.entropies.push_back(answer.entropy);
}

// A token counts when it is cached and its probe has run.
Progress ScoreTask::progress(const Sequence& sequence, Progress of_tokens) const {
  const std::size_t unread =
      std::min(sequence.probes.size() - sequence.next_probe, of_tokens.total);
  return {.done = std::min(of_tokens.done, of_tokens.total - unread), .total = of_tokens.total};
}

Score ScoreTask::take_result(const Outcome& outcome) {
  if (outcome.error) return {.error = outcome.error};
  score_.cached_tokens = outcome.cached_tokens;
  return std::move(score_);
}

}  // namespace kvfork
