#include "engine/jobs/branch_task.h"

#include <algorithm>
#include <numeric>

#include "base/machine.h"
#include "base/text.h"
#include "engine/jobs/checks.h"
#include "engine/prefix/prompt.h"
#include "kvfork/error.h"
#include "sampler/settings.h"

namespace kvfork {
namespace {

// Returns how many positions precede the candidate.
std::size_t check_candidate(const Candidate& candidate, const CheckedPrompt& text,
                            const ModelInfo& info) {
  if (candidate.position < -1 || candidate.position >= std::ssize(text.tokens())) {
    throw InputError(concat("The text has ", text.tokens().size(),
                            " tokens. Choose a position from ", text.prefix().empty() ? 0 : -1,
                            " to ", std::ssize(text.tokens()) - 1, "."));
  }
  if (candidate.tokens.empty() || candidate.tokens.size() > kMaxCandidateTokens) {
    throw InputError(concat("It has ", candidate.tokens.size(), " tokens. Give from 1 to ",
                            kMaxCandidateTokens, "; a longer one can be scored as a text."));
  }
  check_token_ids(candidate.tokens, info.vocab_size, "the candidate");
  const std::size_t anchor = text.prefix().size() + candidate.position + 1;
  if (anchor == 0) throw InputError("Nothing precedes it. Give a prefix, or start with a BOS.");
  text.check_predicts(anchor);
  if (const std::size_t end = anchor + candidate.tokens.size(); end > info.context_length) {
    throw ContextOverflow(concat("It would end at token ", end, ", but the model's context holds ",
                                 info.context_length, ". Shorten it or the text."));
  }
  return anchor;
}

}  // namespace

BranchTask::BranchTask(std::shared_ptr<Engine> engine, const Prompt& text,
                       std::vector<Candidate> candidates, bool is_second_pass)
    : result_(std::make_shared<Branches::State>()) {
  const CheckedPrompt prompt(*engine, text);
  prompt.check_has_head();
  prompt.check_fits(prompt.size());
  std::size_t length = 0;  // The text past the last candidate is not needed.
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    try {
      length = std::max(length, check_candidate(candidates[i], prompt, engine->info()));
    } catch (const Error&) {
      rethrow_with_label(std::current_exception(),
                         concat("Candidate ", i, ", at position ", candidates[i].position, ": "));
    }
  }
  const std::size_t floats = candidates.size() * engine->info().hidden_size;
  if (floats * sizeof(float) > available_memory()) {
    throw OutOfMemory(concat("The hidden states of ", candidates.size(), " candidates take ",
                             format_bytes(floats * sizeof(float)), ", and ",
                             format_bytes(available_memory()),
                             " is free. Try fewer in each call."));
  }

  input() = prompt.task_input(length);
  input().sequence.is_second_pass = is_second_pass;
  result_->hidden.reserve(floats);
  result_->logprobs.resize(candidates.size());
  result_->candidates = std::move(candidates);
  result_->engine = std::move(engine);
  add_probes(prompt.prefix().size());
}

void BranchTask::add_probes(std::size_t prefix_size) {
  const std::vector<Candidate>& candidates = result_->candidates;
  const auto position = [&](std::size_t index) { return candidates[index].position; };
  std::vector<Probe>& probes = input().sequence.probes;
  order_.resize(candidates.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, {}, position);

  for (std::size_t first = 0, end = 0; first < order_.size(); first = end) {
    while (end < order_.size() && position(order_[end]) == position(order_[first])) ++end;
    const auto anchor = static_cast<std::uint32_t>(prefix_size + position(order_[first]) + 1);
    probes.push_back(read_after(anchor));
    ranges_.emplace_back(first, end);
    for (std::size_t i = first; i < end; ++i) {
      const std::vector<Token>& own = candidates[order_[i]].tokens;
      const auto rows = static_cast<std::uint32_t>(own.size());
      first_tokens_.push_back(own.front());
      probes.push_back({.anchor = anchor, .rows = rows, .reads = rows - 1});
      ranges_.emplace_back(i, i + 1);
    }
  }
}

void BranchTask::add_probe(const Sequence& sequence, std::size_t index, Batch& batch) {
  const Probe& probe = sequence.probes[index];
  const auto [first, end] = ranges_[index];
  if (probe.rows == 0) {
    batch.head_rows.push_back({hidden_at(sequence, probe.anchor - 1),
                               {.chosen = std::span(first_tokens_).subspan(first, end - first)}});
    return;
  }
  const std::vector<Token>& own = result_->candidates[order_[first]].tokens;
  float* hidden = result_->hidden.data() + order_[first] * result_->engine->info().hidden_size;
  batch.chunks.push_back({.row = batch.rows(),
                          .position = probe.anchor,
                          .count = own.size(),
                          .pages = sequence.lease.pages(),
                          .transient_hidden = hidden});
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (i > 0) {
      batch.head_rows.push_back({HeadRow::InBatch{batch.rows() - 1}, {.chosen = {&own[i], 1}}});
    }
    batch.inputs.emplace_back(own[i]);
  }
}

void BranchTask::take_probe(Sequence& sequence, std::size_t index,
                            std::span<const Reduced> answers) {
  for (const Reduced& answer : answers) check_answer(answer);
  const auto [first, end] = ranges_[index];
  if (sequence.probes[index].rows == 0) {
    const Reduced& answer = answers.front();
    for (std::size_t i = first; i < end; ++i) {
      result_->logprobs[order_[i]] = answer.normaliser.logprob(answer.chosen_logits[i - first]);
    }
    return;
  }
  float& logprob = result_->logprobs[order_[first]];
  double sum = logprob;
  for (const Reduced& answer : answers) sum += answer.normaliser.logprob(answer.chosen_logits[0]);
  logprob = static_cast<float>(sum);
}

// In candidates.
Progress BranchTask::progress(const Sequence& sequence, Progress /*of_tokens*/) const {
  const std::size_t next = sequence.next_probe;
  return {.done = next < ranges_.size() ? ranges_[next].first : order_.size(),
          .total = order_.size()};
}

}  // namespace kvfork
