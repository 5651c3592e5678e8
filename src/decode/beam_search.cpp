#include "decode/beam_search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <tuple>

#include "sampler/scores.h"

namespace kvfork {

BeamSearch::BeamSearch(const BeamRequest& request, Decoder decoder, std::size_t vocab_size,
                       std::vector<Token> prompt)
    : decoder_(std::move(decoder)),
      length_penalty_(request.length_penalty),
      vocab_size_(vocab_size),
      prompt_(std::move(prompt)),
      allowed_(request.row.sampling.allow.value_or(std::vector<Token>())),
      considered_((1 + decoder_.end_tokens().size()) * request.beams),
      beams_(request.beams, {.path = {.score = kBanned}}),
      is_over_(max_output() == 0) {
  std::ranges::sort(allowed_);
  allowed_.erase(std::unique(allowed_.begin(), allowed_.end()), allowed_.end());
  beams_.front().path.score = 0;
  if (is_over_) finished_.emplace_back();
}

// A token that no setting touches can only be among the best if it is among the likeliest of such.
Reduction BeamSearch::ask(std::size_t beam) {
  auto& [path, edits, edited, answer] = beams_[beam];
  const Sampling& sampling = decoder_.sampling();
  edits.clear();
  std::vector<Token> banned;
  decoder_.ask(prompt_, path.tokens, banned);
  for (const Token token : banned) edits[token].is_banned = true;
  for (const auto& [token, bias] : sampling.logit_bias) {
    edits[token].bias = biased(edits[token].bias, bias);
  }
  if (sampling.repetition_penalty != 1) {
    for (const Token token : prompt_) edits[token].is_repeat = true;
    for (const Token token : path.tokens) edits[token].is_repeat = true;
  }
  if (sampling.presence_penalty != 0 || sampling.frequency_penalty != 0) {
    for (const Token token : path.tokens) ++edits[token].times_output;
  }

  edited.clear();
  for (auto& [token, edit] : edits) {
    edited.push_back(token);
    if (sampling.allow && !std::ranges::binary_search(allowed_, token)) edit.is_banned = true;
  }
  Reduction reduction = {.top = std::min(considered_ + edited.size(), vocab_size_),
                         .chosen = edited};
  if (sampling.allow) reduction.top_among = allowed_;
  return reduction;
}

float BeamSearch::edited_score(float logprob, const Edit& edit) const {
  const Sampling& sampling = decoder_.sampling();
  float score = edit.is_banned ? kBanned : biased(logprob, edit.bias);
  if (edit.is_repeat) score = repeated(score, sampling.repetition_penalty);
  if (edit.times_output == 0) return score;
  return counted(score, edit.times_output, sampling.frequency_penalty, sampling.presence_penalty);
}

std::vector<BeamSearch::Continuation> BeamSearch::best_continuations() const {
  std::vector<Continuation> all;
  for (std::size_t beam = 0; beam < beams_.size(); ++beam) {
    const Beam& from = beams_[beam];
    const auto add = [&](TokenLogprob next, float score) {
      const float sum = biased(from.path.score, score);
      if (sum != kBanned) all.push_back({beam, next, sum});
    };
    for (const TokenLogprob& next : from.answer.top) {
      if (!from.edits.contains(next.token)) add(next, next.logprob);
    }
    for (std::size_t i = 0; const auto& [token, edit] : from.edits) {
      const float logprob = from.answer.normaliser.logprob(from.answer.chosen_logits[i++]);
      add({token, logprob}, edited_score(logprob, edit));
    }
  }
  std::ranges::sort(all, {}, [](const Continuation& each) {
    return std::tuple(-each.score, each.beam, each.next.token);
  });
  all.resize(std::min(all.size(), considered_));
  return all;
}

BeamSearch::Path BeamSearch::extended(const Continuation& continuation) const {
  Path path = beams_[continuation.beam].path;
  path.tokens.push_back(continuation.next.token);
  path.logprobs.push_back(continuation.next.logprob);
  path.score = continuation.score;
  return path;
}

float BeamSearch::per_length(float score, std::size_t length) const {
  return score / static_cast<float>(std::pow(static_cast<double>(length), length_penalty_));
}

bool BeamSearch::advance() {
  const std::size_t length = output(0).size() + 1;
  std::vector<Continuation> running;
  for (std::size_t rank = 0; const Continuation& each : best_continuations()) {
    const bool ends = length == max_output() || decoder_.ends_with(each.next.token);
    if (!ends && running.size() < beams_.size()) running.push_back(each);
    if (rank++ < beams_.size() && ends) {
      finished_.emplace_back(extended(each)).score = per_length(each.score, length);
    }
  }
  std::ranges::stable_sort(finished_, std::greater(), &Path::score);
  finished_.resize(std::min(finished_.size(), beams_.size()));

  is_over_ =
      running.empty() || (finished_.size() == beams_.size() &&
                          per_length(running.front().score, length) <= finished_.back().score);
  if (!is_over_) place(running);
  return !is_over_ || !finished_.empty();
}

void BeamSearch::place(std::span<const Continuation> running) {
  std::vector<std::optional<Path>> staying(beams_.size());
  std::vector<Path> moving;
  for (const Continuation& each : running) {
    if (staying[each.beam]) {
      moving.push_back(extended(each));
    } else {
      staying[each.beam] = extended(each);
    }
  }
  Path spare = extended(running.front());
  spare.score = kBanned;
  moving.resize(moving.size() + beams_.size() - running.size(), spare);
  for (std::size_t beam = 0, moved = 0; beam < beams_.size(); ++beam) {
    std::optional<Path>& stays = staying[beam];
    beams_[beam].path = std::move(stays ? *stays : moving[moved++]);
  }
}

std::vector<Generation> BeamSearch::take_finished() {
  std::vector<Generation> best;
  best.reserve(finished_.size());
  for (Path& path : finished_) {
    const std::optional<FinishReason> reason = decoder_.ending(path.tokens);
    best.push_back({.tokens = std::move(path.tokens),
                    .logprobs = std::move(path.logprobs),
                    .finish_reason = reason});
  }
  return best;
}

}  // namespace kvfork
