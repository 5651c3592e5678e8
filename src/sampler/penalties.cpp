#include "sampler/penalties.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <utility>

#include "sampler/scores.h"

namespace kvfork {
namespace {

bool counts_output(const Sampling& sampling) {
  return sampling.presence_penalty != 0 || sampling.frequency_penalty != 0;
}

// Most words of a mask are empty or full.
void apply_mask(std::span<const std::uint32_t> mask, std::span<float> scores) {
  constexpr std::size_t kBits = 32;
  for (std::size_t word = 0; word < mask.size(); ++word) {
    const auto own = scores.subspan(word * kBits, std::min(kBits, scores.size() - word * kBits));
    if (mask[word] == 0) {
      std::ranges::fill(own, kBanned);
      continue;
    }
    for (std::uint32_t banned = ~mask[word]; banned != 0; banned &= banned - 1) {
      const auto bit = static_cast<std::size_t>(std::countr_zero(banned));
      if (bit < own.size()) own[bit] = kBanned;
    }
  }
}

}  // namespace

bool Penalties::apply_to(const Draw& draw) {
  const Sampling& sampling = *draw.sampling;
  return !sampling.logit_bias.empty() || sampling.repetition_penalty != 1 ||
         counts_output(sampling) || sampling.allow || !draw.banned.empty() || !draw.mask.empty();
}

std::span<const float> Penalties::apply(std::span<const float> logits, const Draw& draw) {
  const Sampling& sampling = *draw.sampling;
  if (sampling.allow) {
    scores_.assign(logits.size(), kBanned);
    for (const Token token : *sampling.allow) scores_[token] = logits[token];
  } else {
    scores_.assign(logits.begin(), logits.end());
  }
  for (const Token token : draw.banned) scores_[token] = kBanned;
  apply_mask(draw.mask, scores_);

  for (const auto& [token, bias] : sampling.logit_bias) {
    scores_[token] = biased(scores_[token], bias);
  }
  counts_.resize(logits.size());
  if (sampling.repetition_penalty != 1) penalise_repeats(draw);
  if (counts_output(sampling)) penalise_output(draw);
  return scores_;
}

// Once for each distinct token, however often it came.
void Penalties::penalise_repeats(const Draw& draw) {
  const float penalty = draw.sampling->repetition_penalty;
  for (const std::span<const Token> tokens : {draw.prompt, draw.output}) {
    for (const Token token : tokens) counts_[token] = 1;
  }
  for (const std::span<const Token> tokens : {draw.prompt, draw.output}) {
    for (const Token token : tokens) {
      if (std::exchange(counts_[token], 0) == 0) continue;
      scores_[token] = repeated(scores_[token], penalty);
    }
  }
}

void Penalties::penalise_output(const Draw& draw) {
  const Sampling& sampling = *draw.sampling;
  for (const Token token : draw.output) ++counts_[token];
  for (const Token token : draw.output) {
    const std::uint32_t count = std::exchange(counts_[token], 0);
    if (count == 0) continue;
    scores_[token] =
        counted(scores_[token], count, sampling.frequency_penalty, sampling.presence_penalty);
  }
}

}  // namespace kvfork
