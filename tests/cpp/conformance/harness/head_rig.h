// A head whose logits a test chooses.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "conformance/harness/rig.h"

namespace kvfork::testing {

class HeadRig {
 public:
  // The dtype moves the logits a little, but keeps their ties.
  HeadRig(const Target& target, std::span<const float> wanted)
      : rig_(target, kHidden.size()), head_(&pack(wanted)) {
    logits_ = rig_.logits(*head_, wanted.size(), kHidden);
  }

  // As the backend makes them.
  const std::vector<float>& logits() const { return logits_; }

  std::vector<Reduced> reduce(const std::vector<Reduction>& reductions) {
    std::vector<HeadRow> rows(reductions.size(), {kHidden.data()});
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].reduction = reductions[i];
    return rig_->head(*head_, rows);
  }

 private:
  static constexpr std::array<float, 3> kHidden = {0, 1, 0};

  const Matrix& pack(std::span<const float> wanted) {
    Table rows;
    for (const float logit : wanted) rows.push_back({0, logit, 0});
    return rig_.pack({.parts = {tensor_of(rows)}, .is_head = true});
  }

  Rig rig_;
  const Matrix* head_;
  std::vector<float> logits_;
};

inline std::vector<Token> every_token(std::size_t count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  return tokens;
}

// Ascending tokens, put in order of their scores. Ties go to the lower id.
template <typename Score>
std::vector<Token> ranked(std::vector<Token> tokens, const std::vector<Score>& scores) {
  std::ranges::stable_sort(tokens, std::greater(), [&](Token token) { return scores[token]; });
  return tokens;
}

}  // namespace kvfork::testing
