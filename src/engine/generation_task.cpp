#include "engine/generation_task.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "kvfork/error.h"
#include "sampler/settings.h"

namespace kvfork {
namespace {

// A row with this many unread tokens gives up its place and its pages until it is read.
constexpr std::size_t kMaxUnreadTokens = 256;

Decoder make_decoder(const ModelInfo& info, const GenerationRequest& request,
                     const CheckedPrompt& prompt, std::uint64_t fresh_seed) {
  prompt.check_predicts(prompt.size());
  prompt.check_fits(prompt.size());
  const Sampling& sampling = request.sampling;
  check_sampling(sampling, info.vocab_size);
  check_top_count(request.top_logprobs, info.vocab_size, "top_logprobs");
  const std::uint64_t key = sampling.temperature == 0
                                ? 0
                                : draw_key(sampling.seed.value_or(fresh_seed), sampling.sample,
                                           prompt.stem(), prompt.tokens());
  return {request, info.end_tokens, info.context_length - prompt.size(), key};
}

template <typename T>
void move_to_end(std::vector<T>& from, std::vector<T>& to) {
  std::ranges::move(from, std::back_inserter(to));
  from.clear();
}

}  // namespace

GenerationTask::GenerationTask(Engine& engine, const GenerationRequest& request, std::size_t row,
                               std::uint64_t fresh_seed)
    : GenerationTask(engine, request, row, fresh_seed, CheckedPrompt(engine, request.prompt)) {}

GenerationTask::GenerationTask(Engine& engine, const GenerationRequest& request, std::size_t row,
                               std::uint64_t fresh_seed, const CheckedPrompt& prompt)
    : decoder_(make_decoder(engine.info(), request, prompt, fresh_seed)),
      sure_(prompt.size()),
      in_parts_(request.in_parts || request.mask) {
  prompt.start(*this, prompt.size());
  if (request.mask) {
    masks_.emplace(engine.info().vocab_size, request.mask);
  } else if (request.draft) {
    drafter_.emplace();
  }
  unread_.row = row;
  fresh_.finish_reason = decoder_.ending({});
  if (fresh_.finish_reason) return;
  reach += decoder_.max_output() - 1;  // The last token is drawn but never run.
  probes = {{.anchor = static_cast<std::uint32_t>(sure_), .reads = 1}};
}

std::span<const Token> GenerationTask::output(std::size_t length) const {
  return std::span(tokens).subspan(prompt_length, length - prompt_length);
}

void GenerationTask::add_probe(std::size_t index, Batch& batch) {
  const std::size_t length = probes[index].anchor;
  const auto prompt = std::span(tokens).subspan(stem_length, prompt_length - stem_length);
  head_row_ = batch.head_rows.size();
  batch.head_rows.push_back({hidden_at(length - 1), decoder_.ask(prompt, output(length))});
}

void GenerationTask::amend_probes(Batch& batch) {
  if (!masks_) return;
  const std::span<const std::uint32_t> mask = masks_->peek();
  is_blocked = mask.empty();
  if (std::optional<Draw>& draw = batch.head_rows[head_row_].reduction.draw) draw->mask = mask;
}

void GenerationTask::take_probe(std::size_t /*index*/, std::span<const Reduced> answers) {
  if (is_off_the_guess_ || is_blocked) return;
  if (masks_) masks_->use_up();
  const Reduced& answer = answers.front();
  check_answer(answer);
  fresh_.tokens.push_back(answer.drawn.token);
  fresh_.logprobs.push_back(answer.drawn.logprob);
  if (!answer.top.empty()) fresh_.top_logprobs.push_back(answer.top);

  const bool was_guessed = sure_ < tokens.size() && tokens[sure_] == answer.drawn.token;
  if (was_guessed) {
    ++accepted_;
  } else {
    tokens.resize(sure_);
    tokens.push_back(answer.drawn.token);
  }
  fresh_.finish_reason = decoder_.ending(output(++sure_));
  is_off_the_guess_ = !was_guessed || fresh_.finish_reason;
}

std::size_t GenerationTask::draft(std::size_t limit) {
  if (!drafter_ || sure_ == prompt_length || lease.length() + 1 < sure_) return 0;
  for (const Token token : drafter_->guess(tokens, std::min(limit, reach - sure_))) {
    tokens.push_back(token);
    probes.push_back({.anchor = static_cast<std::uint32_t>(tokens.size()), .reads = 1});
  }
  return guessed_ = tokens.size() - sure_;
}

std::size_t GenerationTask::settle(PrefixTree& tree) {
  if (is_blocked) next_probe = 0;
  const bool has_drawn = next_probe > 0;
  if (std::exchange(guessed_, 0) == 0 && !has_drawn) return 0;
  if (drafter_ && has_drawn && probes.size() > 1) drafter_->learn(accepted_);

  // The slot of the last token may hold a wrong guess, and is computed in the next step.
  const std::size_t valid = has_drawn ? sure_ - 1 : sure_;
  tree.retreat(lease, std::min(lease.length(), valid));
  tokens.resize(fresh_.finish_reason ? lease.length() : sure_);
  probes.assign(fresh_.finish_reason ? 0 : 1,
                {.anchor = static_cast<std::uint32_t>(sure_), .reads = 1});
  next_probe = 0;
  is_off_the_guess_ = false;
  return std::exchange(accepted_, 0);
}

bool GenerationTask::publish() {
  if (fresh_.tokens.empty() && !has_ended) return false;
  owner->generated_tokens += fresh_.tokens.size();
  move_to_end(fresh_.tokens, unread_.tokens);
  move_to_end(fresh_.logprobs, unread_.logprobs);
  move_to_end(fresh_.top_logprobs, unread_.top_logprobs);
  unread_.cached_tokens = cached_tokens;
  if (has_ended) {
    unread_.error = error;
    unread_.finish_reason = error           ? FinishReason::kError
                            : was_cancelled ? FinishReason::kCancelled
                                            : fresh_.finish_reason;
  }
  if (!in_parts_ && !has_ended) return false;
  if (!std::exchange(is_in_news_, true)) owner->news.push_back(this);
  return is_far_ahead();
}

bool GenerationTask::is_far_ahead() const { return unread_.tokens.size() >= kMaxUnreadTokens; }

Generation GenerationTask::take_unread() {
  is_in_news_ = false;
  if (masks_ && !unread_.tokens.empty()) masks_->open();
  return std::exchange(unread_, {.row = unread_.row});
}

void GenerationTask::guide(TokenMask mask) {
  if (!masks_) throw InputError("The row is not guided. Give its request a first mask.");
  masks_->put(std::move(mask));
}

}  // namespace kvfork
