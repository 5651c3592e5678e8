#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sampler/reduction.h"

namespace kvfork {

// Turns logits into the scores that a token is picked from: the bias, the penalties and the bans.
class Penalties {
 public:
  // False if the scores would be the logits themselves.
  static bool apply_to(const Draw& draw);

  // Each score is kBanned or finite: a huge penalty saturates, and bans nothing. The result is
  // valid until the next call.
  std::span<const float> apply(std::span<const float> logits, const Draw& draw);

 private:
  void penalise_repeats(const Draw& draw);
  void penalise_output(const Draw& draw);

  std::vector<float> scores_;
  std::vector<std::uint32_t> counts_;  // By token. All zero between uses.
};

}  // namespace kvfork
