#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "base/thread_pool.h"
#include "kernels/kernels.h"
#include "kvfork/types.h"
#include "sampler/scores.h"

namespace kvfork {

// A place in the one order that every list and filter uses: by score, with ties to the lower id.
struct Rank {
  float score = 0;
  Token token = 0;

  // The place just behind every token that has this score.
  static constexpr Rank behind(float score) { return {score, std::numeric_limits<Token>::max()}; }
  // The place behind every token that is not banned.
  static constexpr Rank last() { return behind(std::numeric_limits<float>::lowest()); }

  bool operator==(const Rank&) const = default;
  constexpr bool ahead_of(Rank other) const {
    return score > other.score || (score == other.score && token < other.token);
  }
};

// A view of one score per token, with the peak of each slice, so that a search can pass over the
// slices that hold nothing for it.
class SlicedRow {
 public:
  // `scores` must not be empty. Allocates only for a row wider than any before. `helpers`, if
  // given, share the work of this call and of map().
  void assign(const kernels::Kernels& kernels, std::span<const float> scores,
              ThreadPool* helpers = nullptr);

  // Sets out[i] = of_slice(i) for every slice, perhaps on several threads at once.
  template <typename OfSlice>
  void map(const OfSlice& of_slice, std::vector<float>& out) const {
    out.resize(slices());
    const std::size_t tasks = helpers_ != nullptr ? std::min(helpers_->size(), slices()) : 1;
    const auto task = [&](std::size_t index, std::size_t /*thread*/) {
      const std::size_t end = slices() * (index + 1) / tasks;
      for (std::size_t i = slices() * index / tasks; i < end; ++i) out[i] = of_slice(i);
    };
    if (helpers_ == nullptr) return task(0, 0);
    // A thread then reads about the logits that it has just made.
    helpers_->run(tasks, task, ThreadPool::Order::kStretches);
  }

  std::span<const float> scores() const { return scores_; }
  Rank rank(Token token) const { return {scores_[static_cast<std::size_t>(token)], token}; }
  float peak() const { return peak_; }
  // The first token that has the peak. The row must hold no NaN.
  Token best() const;

  std::size_t slices() const { return ceil_div(scores_.size(), kSliceWidth); }
  std::span<const float> slice_peaks() const { return slice_peaks_; }
  static Token first_token(std::size_t slice) { return static_cast<Token>(slice * kSliceWidth); }
  std::span<const float> slice(std::size_t index) const {
    const std::size_t first = index * kSliceWidth;
    return scores_.subspan(first, std::min(kSliceWidth, scores_.size() - first));
  }
  // False only if no token of the slice is ahead of `cut`.
  bool may_reach(std::size_t slice, Rank cut) const {
    return Rank{slice_peaks_[slice], first_token(slice)}.ahead_of(cut);
  }

 private:
  std::span<const float> scores_;
  ThreadPool* helpers_ = nullptr;
  std::vector<float> slice_peaks_;
  float peak_ = kBanned;
};

}  // namespace kvfork
