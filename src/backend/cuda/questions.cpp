#include "backend/cuda/questions.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "sampler/scores.h"

namespace kvfork::cuda {

void Questions::add(const Reduction& reduction) {
  Question question = {.chosen = add_tokens(reduction.chosen),
                       .mass_of = add_tokens(reduction.mass_of),
                       .first_chosen_logit = chosen_logits,
                       .top = {top_ranks, std::min(reduction.top, vocab_size_)},
                       .wants_entropy = reduction.entropy,
                       .wants_rank = reduction.rank};
  if (reduction.top_among) {
    question.top_among = add_tokens(*reduction.top_among);
    question.top.count = std::min(question.top.count, question.top_among.count);
  }
  if (reduction.draw) {
    question.draw = add_draw(*reduction.draw);
    question.needs_draw = question.draw.temperature > 0 || question.draw.changes_scores();
  }
  chosen_logits += question.chosen.count;
  top_ranks += question.top.count;
  questions.push_back(question);
}

Range Questions::add_tokens(std::span<const Token> tokens) {
  const auto [list, is_new] =
      lists_.try_emplace({tokens.data(), tokens.size()}, Range{words.size(), tokens.size()});
  if (is_new) words.insert(words.end(), tokens.begin(), tokens.end());
  return list->second;
}

DrawSettings Questions::add_draw(const Draw& draw) {
  const Sampling& sampling = *draw.sampling;
  return {.allowed = add_allowed(draw),
          .edits = add_edits(draw),
          .repetition_penalty = sampling.repetition_penalty,
          .presence_penalty = sampling.presence_penalty,
          .frequency_penalty = sampling.frequency_penalty,
          .temperature = sampling.temperature,
          .top_k = static_cast<std::uint32_t>(sampling.top_k),
          .top_p = sampling.top_p,
          .min_p = sampling.min_p,
          .key = draw.key,
          .step = draw.output.size()};
}

Range Questions::add_allowed(const Draw& draw) {
  const auto& allow = draw.sampling->allow;
  if (!allow && draw.banned.empty() && draw.mask.empty()) return {};
  const Range range = {words.size(), ceil_div(vocab_size_, 32)};
  words.resize(range.first + range.count, allow ? 0U : ~0U);
  const std::span bits = std::span(words).subspan(range.first);
  if (allow) {
    for (const Token token : *allow) bits[token / 32] |= 1U << token % 32;
  }
  for (const Token token : draw.banned) bits[token / 32] &= ~(1U << token % 32);
  for (std::size_t word = 0; word < draw.mask.size(); ++word) bits[word] &= draw.mask[word];
  return range;
}

Range Questions::add_edits(const Draw& draw) {
  const Sampling& sampling = *draw.sampling;
  const std::size_t first = edits.size();
  const auto edit_of = [&](Token token) -> Edit& {
    edit_ends_.resize(vocab_size_);
    if (edit_ends_[token] <= first) {
      edits.push_back({.token = static_cast<std::uint32_t>(token)});
      edit_ends_[token] = edits.size();
    }
    return edits[edit_ends_[token] - 1];
  };
  for (const auto& [token, bias] : sampling.logit_bias) {
    Edit& edit = edit_of(token);
    edit.bias = biased(edit.bias, bias);
  }
  if (sampling.repetition_penalty != 1) {
    for (const std::span<const Token> tokens : {draw.prompt, draw.output}) {
      for (const Token token : tokens) edit_of(token).is_repeat = 1;
    }
  }
  if (sampling.presence_penalty != 0 || sampling.frequency_penalty != 0) {
    for (const Token token : draw.output) ++edit_of(token).times_output;
  }
  return {first, edits.size() - first};
}

}  // namespace kvfork::cuda
