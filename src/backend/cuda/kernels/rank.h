// A token's place in the order that every list and filter uses, as one integer: the greater is the
// one with the higher score, or with the lower id.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace kvfork::cuda {

using RankKey = unsigned long long;

// The place just behind every token that has this score.
constexpr RankKey rank_behind(float score) {
  const auto bits = std::bit_cast<std::uint32_t>(score + 0.0F);  // The two zeros tie.
  return RankKey{bits >> 31 != 0 ? ~bits : bits | 1U << 31} << 32;
}

constexpr RankKey rank_of(float score, std::size_t index) {
  return rank_behind(score) | ~static_cast<std::uint32_t>(index);
}

constexpr float score_of(RankKey rank) {
  const auto bits = static_cast<std::uint32_t>(rank >> 32);
  return std::bit_cast<float>(bits >> 31 != 0 ? bits ^ 1U << 31 : ~bits);
}

constexpr std::uint32_t index_of(RankKey rank) { return ~static_cast<std::uint32_t>(rank); }

}  // namespace kvfork::cuda
