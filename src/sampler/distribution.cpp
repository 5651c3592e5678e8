#include "sampler/distribution.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace kvfork {
namespace {

Rank min_p_cut(float peak, const Sampling& sampling) {
  const double floor = peak + sampling.temperature * std::log(sampling.min_p);
  return Rank::behind(static_cast<float>(std::max<double>(floor, Rank::last().score)));
}

// Copies a slice, banning the tokens that are not ahead of `cut`. Two loops, so that both
// vectorise.
void mask(std::span<const float> slice, Token first, Rank cut, float* out) {
  const std::size_t winning_ties =
      std::min(slice.size(), static_cast<std::size_t>(std::max(cut.token - first, 0)));
  std::size_t i = 0;
  for (; i < winning_ties; ++i) out[i] = slice[i] >= cut.score ? slice[i] : kBanned;
  for (; i < slice.size(); ++i) out[i] = slice[i] > cut.score ? slice[i] : kBanned;
}

}  // namespace

void Distribution::assign(const SlicedRow& scores, const Sampling& sampling) {
  scores_ = &scores;
  scale_ = 1 / sampling.temperature;
  weighed_cut_.reset();

  // transformers' order: top-p is a share of what top-k leaves, and min-p comes last.
  cut_ = top_tokens_.cut(scores, static_cast<std::size_t>(sampling.top_k));
  top_p_mass_ = sampling.top_p < 1 ? sampling.top_p * weigh_ahead_of(cut_)
                                   : std::numeric_limits<double>::infinity();
  if (sampling.min_p > 0) {
    const Rank cut = min_p_cut(scores.peak(), sampling);
    if (cut.ahead_of(cut_)) cut_ = cut;
  }
}

bool Distribution::keeps(Token token) {
  const Rank rank = scores_->rank(token);
  return rank.ahead_of(cut_) && within_top_p(rank);
}

Token Distribution::draw(KeyedRandom random) {
  // Each try lies ahead of the last, and the best token always passes.
  Rank tried = pick(cut_, random);
  while (!within_top_p(tried)) tried = pick(tried, random);
  return tried.token;
}

bool Distribution::within_top_p(Rank rank) {
  if (std::isinf(top_p_mass_)) return true;
  const double mass_ahead = weigh_ahead_of(rank);
  return mass_ahead < top_p_mass_ || mass_ahead == 0;
}

// Draws among the tokens ahead of `cut`: a slice, and then a token in it.
Rank Distribution::pick(Rank cut, KeyedRandom& random) {
  weigh_ahead_of(cut);
  const std::size_t slice = weighted_index(slice_masses_, random.uniform());
  weigh_slice(slice, cut, weights_.data());
  const std::size_t offset =
      weighted_index(std::span(weights_).first(scores_->slice(slice).size()), random.uniform());
  return scores_->rank(SlicedRow::first_token(slice) + static_cast<Token>(offset));
}

double Distribution::weigh_ahead_of(Rank cut) {
  if (weighed_cut_ == cut) return mass_;
  weighed_cut_ = cut;
  scores_->map(
      [&](std::size_t i) { return scores_->may_reach(i, cut) ? weigh_slice(i, cut, nullptr) : 0; },
      slice_masses_);
  mass_ = total_of(slice_masses_);
  return mass_;
}

// What the slice weighs ahead of `cut`. `weights`, if not null, receives each token's part.
float Distribution::weigh_slice(std::size_t index, Rank cut, float* weights) const {
  const std::span<const float> slice = scores_->slice(index);
  const float* scores = slice.data();
  alignas(64) std::array<float, kSliceWidth> masked;
  if (cut != Rank::last()) {
    mask(slice, SlicedRow::first_token(index), cut, masked.data());
    scores = masked.data();
  }
  return kernels_->exp_sum(scores, slice.size(), scores_->peak(), scale_, weights);
}

}  // namespace kvfork
