#include "sampler/top_tokens.h"

#include <algorithm>

namespace kvfork {
namespace {

constexpr auto kInRankOrder = [](Rank first, Rank second) { return first.ahead_of(second); };

}  // namespace

std::span<const Rank> TopTokens::list(const SlicedRow& row, std::size_t count) {
  if (count == 0) return {};
  collect(row, std::min(count, row.scores().size()));
  std::ranges::sort(found_, kInRankOrder);
  return found_;
}

Rank TopTokens::cut(const SlicedRow& row, std::size_t count) {
  if (count == 0 || count >= row.scores().size()) return Rank::last();
  collect(row, count);
  return found_.size() < count ? Rank::last() : Rank::behind(found_.back().score);
}

// Gathers the tokens that clear a bar. Whenever there are twice as many as are wanted, the worse
// half goes and the bar rises.
void TopTokens::collect(const SlicedRow& row, std::size_t count) {
  Rank bar = opening_bar(row, count);
  found_.clear();
  for (std::size_t i = 0; i < row.slices(); ++i) {
    if (!row.may_reach(i, bar)) continue;
    const std::span<const float> slice = row.slice(i);
    for (const float& score : slice) {
      if (score < bar.score) continue;
      found_.push_back({score, static_cast<Token>(&score - row.scores().data())});
    }
    if (found_.size() >= 2 * count) {
      keep_first(count);
      bar = found_.back();
    }
  }
  keep_first(count);
}

// If `count` slices peak at some score or above, then so do at least `count` tokens.
Rank TopTokens::opening_bar(const SlicedRow& row, std::size_t count) {
  found_.clear();
  for (const float peak : row.slice_peaks()) {
    if (peak != kBanned) found_.push_back(Rank::behind(peak));
  }
  keep_first(count);
  return found_.size() < count ? Rank::last() : found_.back();
}

// If there are that many, leaves the first `count`, with the worst of them at the back.
void TopTokens::keep_first(std::size_t count) {
  if (found_.size() < count) return;
  const auto worst = found_.begin() + static_cast<std::ptrdiff_t>(count - 1);
  std::ranges::nth_element(found_, worst, kInRankOrder);
  found_.resize(count);
}

}  // namespace kvfork
