#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kvfork/types.h"

namespace kvfork {

// Guesses that a sequence is quoting itself: it finds the longest earlier run that ends as the
// sequence does, and offers what followed. The longer that run, and the better its record, the more
// it offers.
class Drafter {
 public:
  // At most `limit` tokens to follow `tokens`, whose negative ids are not tokens.
  std::vector<Token> guess(std::span<const Token> tokens, std::size_t limit) const;

  // Tells it how many of the last guess were right.
  void learn(std::size_t accepted);

 private:
  std::size_t misses_ = 0;  // Guesses in a row that were wrong from their first token.
};

}  // namespace kvfork
