#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "sampler/sliced_row.h"

namespace kvfork {

// Finds the first tokens of a row in rank order, in linear time. Banned tokens never count.
class TopTokens {
 public:
  // The first `count`, or all if there are fewer, best first. Valid until the next call.
  std::span<const Rank> list(const SlicedRow& row, std::size_t count);

  // The place behind the first `count` tokens and all that tie with the last of them.
  Rank cut(const SlicedRow& row, std::size_t count);

 private:
  void collect(const SlicedRow& row, std::size_t count);
  Rank opening_bar(const SlicedRow& row, std::size_t count);
  void keep_first(std::size_t count);

  std::vector<Rank> found_;
};

}  // namespace kvfork
