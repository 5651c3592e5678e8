#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "kernels/kernels.h"
#include "kvfork/sampling.h"
#include "sampler/keyed_random.h"
#include "sampler/sliced_row.h"
#include "sampler/top_tokens.h"

namespace kvfork {

// A row's scores after temperature, top-k, top-p and min-p.
//
// Each filter keeps the tokens ahead of some cut in rank order, so nothing is sorted or removed.
// The cut of top-p is not even looked for: a token is inside it if the tokens ahead of it weigh
// less than p, which one pass tells. A drawn token that fails becomes the cut for the next try.
// That gives exactly the filtered distribution, in at most 1 + ln(1 / p) tries on average.
class Distribution {
 public:
  explicit Distribution(const kernels::Kernels& kernels) : kernels_(&kernels) {}

  // `scores` must hold a token that is not banned, and outlive the calls below. `sampling` must
  // have a temperature.
  void assign(const SlicedRow& scores, const Sampling& sampling);

  // Whether the filters keep the token. Where top-p ends among equal scores, the lower ids stay.
  bool keeps(Token token);
  Token draw(KeyedRandom random);

 private:
  bool within_top_p(Rank rank);
  double weigh_ahead_of(Rank cut);
  float weigh_slice(std::size_t index, Rank cut, float* weights) const;
  Rank pick(Rank cut, KeyedRandom& random);

  const kernels::Kernels* kernels_;
  TopTokens top_tokens_;

  // A token weighs exp((score - peak) * scale_), so the best weighs 1.
  const SlicedRow* scores_ = nullptr;
  float scale_ = 1;
  Rank cut_;               // Of top-k and min-p together.
  double top_p_mass_ = 0;  // Infinite when top-p is off.

  // What each slice weighs ahead of `weighed_cut_`, and their sum.
  std::optional<Rank> weighed_cut_;
  std::vector<float> slice_masses_;
  double mass_ = 0;

  alignas(64) std::array<float, kSliceWidth> weights_{};
};

}  // namespace kvfork
