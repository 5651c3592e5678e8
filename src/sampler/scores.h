// The arithmetic of scores, which every device shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

namespace kvfork {

// Sums over the vocabulary run in slices of this width, merged in id order. Changing it changes the
// bits of every log-probability.
inline constexpr std::size_t kSliceWidth = 512;

// The score of a token that cannot be drawn.
inline constexpr float kBanned = -std::numeric_limits<float>::infinity();

// A banned token stays banned. Any other score saturates, so that the difference of two is finite.
constexpr float changed_score(float score, float value) {
  constexpr float kLimit = 1e38F;
  if (score == kBanned) return kBanned;
  return value < -kLimit ? -kLimit : value > kLimit ? kLimit : value;
}

constexpr float biased(float score, float bias) {
  return bias == kBanned ? kBanned : changed_score(score, score + bias);
}

constexpr float repeated(float score, float penalty) {
  return changed_score(score, score < 0 ? score * penalty : score / penalty);
}

constexpr float counted(float score, std::uint32_t count, float frequency, float presence) {
  return changed_score(score, score - static_cast<float>(count) * frequency - presence);
}

constexpr double total_of(std::span<const float> weights) {
  double total = 0;
  for (const float weight : weights) total += weight;
  return total;
}

// An index, with a chance in proportion to its weight. Some weight must be positive.
constexpr std::size_t weighted_index(std::span<const float> weights, double uniform) {
  const double target = uniform * total_of(weights);
  double passed = 0;
  for (std::size_t i = 0; i + 1 < weights.size(); ++i) {
    passed += weights[i];
    if (passed > target) return i;
  }
  return weights.size() - 1;
}

}  // namespace kvfork
