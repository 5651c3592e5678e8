#include "engine/jobs/generation_task.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/allocation.h"
#include "engine/jobs/checks.h"
#include "kvfork/error.h"
#include "sampler/settings.h"

namespace kvfork {
namespace {

// A request with this many unread tokens gives up its place and its pages until it is read.
constexpr std::size_t kMaxUnreadTokens = 256;

Decoder make_decoder(const CheckedPrompt& prompt, const GenerationRequest& request,
                     std::uint64_t fresh_seed) {
  const Sampling& sampling = request.sampling;
  const std::uint64_t key = sampling.temperature == 0
                                ? 0
                                : draw_key(sampling.seed.value_or(fresh_seed), sampling.sample,
                                           prompt.prefix(), prompt.tokens());
  const ModelInfo& info = prompt.info();
  return {request, info.end_tokens, info.rules, info.context_length - prompt.size(), key};
}

// So that a failed allocation never leaves a token without its log-probabilities.
void make_room_for_draws(Generation& output, std::size_t count, bool with_top_logprobs) {
  make_room(output.tokens, count);
  make_room(output.logprobs, count);
  if (with_top_logprobs) make_room(output.top_logprobs, count);
}

void append(Generation part, Generation& output) {
  make_room_for_draws(output, part.tokens.size(), !part.top_logprobs.empty());
  std::ranges::copy(part.tokens, std::back_inserter(output.tokens));
  std::ranges::copy(part.logprobs, std::back_inserter(output.logprobs));
  std::ranges::move(part.top_logprobs, std::back_inserter(output.top_logprobs));
}

}  // namespace

CheckedPrompt check_request(Engine& engine, const GenerationRequest& request) {
  CheckedPrompt prompt(engine, request.prompt);
  prompt.check_has_head();
  if (!engine.info().rules.problem.empty()) throw ModelError(engine.info().rules.problem);
  prompt.check_predicts(prompt.size());
  prompt.check_fits(prompt.size());
  const std::size_t vocab_size = engine.info().vocab_size;
  check_sampling(request.sampling, vocab_size);
  check_token_ids(request.stop_tokens, vocab_size, "stop_tokens");
  check_top_count(request.top_logprobs, vocab_size, "top_logprobs");
  if (request.mask) MaskSlot::check(request.mask, vocab_size);
  return prompt;
}

GenerationTask::GenerationTask(const CheckedPrompt& prompt, const GenerationRequest& request,
                               std::size_t index, std::uint64_t fresh_seed,
                               std::shared_ptr<Outbox> outbox)
    : Task(prompt.task_input(prompt.size())),
      decoder_(make_decoder(prompt, request, fresh_seed)),
      prefix_ids_(prompt.prefix_ids()),
      prompt_length_(prompt.size()),
      penalty_start_(request.penalty_start),
      sure_(prompt.size()),
      in_parts_(request.in_parts || request.mask),
      outbox_(std::move(outbox)) {
  if (request.mask) {
    masks_.emplace(prompt.info().vocab_size, request.mask);
  } else if (request.draft) {
    drafter_.emplace();
  }
  unread_.row = index;
  ending_ = decoder_.ending({});
  if (ending_) return;
  input().sequence.reach += decoder_.max_output() - 1;  // The last token is drawn but never run.
  input().sequence.probes = {read_after(sure_)};
}

std::span<const Token> GenerationTask::output(const Sequence& sequence, std::size_t length) const {
  return std::span(sequence.tokens).subspan(prompt_length_, length - prompt_length_);
}

std::span<const Token> GenerationTask::counted(const Sequence& sequence) {
  if (!decoder_.reads_prompt()) return {};
  if (!counted_) {
    std::vector<Token> known;
    for (std::size_t i = penalty_start_; i < prompt_length_; ++i) {
      const Token token = i < sequence.prefix_length ? prefix_ids_->tokens[i] : sequence.tokens[i];
      if (token != kNoToken) known.push_back(token);
    }
    counted_ = std::move(known);
  }
  return *counted_;
}

void GenerationTask::add_probe(const Sequence& sequence, std::size_t index, Batch& batch) {
  const std::size_t length = sequence.probes[index].anchor;
  banned_.resize(sequence.probes.size());
  head_row_ = batch.head_rows.size();
  batch.head_rows.push_back(
      {hidden_at(sequence, length - 1),
       decoder_.ask(counted(sequence), output(sequence, length), banned_[index])});
}

void GenerationTask::amend_probes(Sequence& sequence, Batch& batch) {
  if (!masks_) return;
  const std::span<const std::uint32_t> mask = masks_->peek();
  sequence.is_blocked = mask.empty();
  if (std::optional<Draw>& draw = batch.head_rows[head_row_].reduction.draw) draw->mask = mask;
}

void GenerationTask::take_probe(Sequence& sequence, std::size_t /*index*/,
                                std::span<const Reduced> answers) {
  if (is_off_the_guess_ || sequence.is_blocked) return;
  if (masks_) masks_->use_up();
  const Reduced& answer = answers.front();
  check_answer(answer);
  make_room_for_draws(fresh_, 1, !answer.top.empty());
  if (!answer.top.empty()) fresh_.top_logprobs.push_back(answer.top);
  fresh_.tokens.push_back(answer.drawn.token);
  fresh_.logprobs.push_back(answer.drawn.logprob);

  const bool was_guessed =
      sure_ < sequence.tokens.size() && sequence.tokens[sure_] == answer.drawn.token;
  if (was_guessed) {
    ++accepted_;
  } else {
    sequence.tokens.resize(sure_);
    sequence.tokens.push_back(answer.drawn.token);
  }
  ending_ = decoder_.ending(output(sequence, ++sure_));
  is_off_the_guess_ = !was_guessed || ending_;
}

std::size_t GenerationTask::draft(Sequence& sequence, std::size_t limit) {
  if (!drafter_ || sure_ == prompt_length_ || sequence.lease.length() + 1 < sure_) return 0;
  for (const Token token :
       drafter_->guess(sequence.tokens, std::min(limit, sequence.reach - sure_))) {
    sequence.tokens.push_back(token);
    sequence.probes.push_back(read_after(sequence.tokens.size()));
  }
  return guessed_ = sequence.tokens.size() - sure_;
}

std::size_t GenerationTask::settle(Sequence& sequence, PrefixTree& tree) noexcept {
  if (sequence.is_blocked) sequence.next_probe = 0;
  const bool has_drawn = sequence.next_probe > 0;
  if (std::exchange(guessed_, 0) == 0 && !has_drawn) return 0;
  if (drafter_ && has_drawn && sequence.probes.size() > 1) drafter_->learn(accepted_);

  // The slot of the last token may hold a wrong guess, and is computed in the next step.
  const std::size_t valid = has_drawn ? sure_ - 1 : sure_;
  tree.retreat(sequence.lease, std::min(sequence.lease.length(), valid));
  sequence.tokens.resize(ending_ ? sequence.lease.length() : sure_);
  sequence.probes.assign(ending_ ? 0 : 1, read_after(sure_));
  sequence.next_probe = 0;
  is_off_the_guess_ = false;
  return std::exchange(accepted_, 0);
}

bool GenerationTask::publish(const Outcome& outcome) {
  if (fresh_.tokens.empty() && !outcome.has_ended) return false;
  const std::size_t drawn = fresh_.tokens.size();
  append(std::exchange(fresh_, {}), unread_);
  outbox_->generated_tokens += drawn;
  unread_.cached_tokens = outcome.cached_tokens;
  if (outcome.has_ended) {
    prefix_ids_.reset();
    counted_.reset();
    banned_.clear();
    unread_.error = outcome.error;
    unread_.finish_reason = outcome.error           ? FinishReason::kError
                            : outcome.was_cancelled ? FinishReason::kCancelled
                                                    : ending_;
  }
  if (!in_parts_ && !outcome.has_ended) return false;
  if (!std::exchange(is_in_outbox_, true)) outbox_->unread.push_back(unread_.row);
  return is_far_ahead();
}

bool GenerationTask::is_far_ahead() const { return unread_.tokens.size() >= kMaxUnreadTokens; }

Generation GenerationTask::take_unread() noexcept {
  is_in_outbox_ = false;
  if (masks_ && !unread_.tokens.empty()) masks_->open();
  return std::exchange(unread_, {.row = unread_.row});
}

void GenerationTask::guide(TokenMask mask) {
  if (!masks_) throw InputError("The row is not guided. Give its request a first mask.");
  masks_->put(std::move(mask));
}

}  // namespace kvfork
