#pragma once

#include <algorithm>

#include "backend/batch.h"

namespace kvfork {

// The chunks of one sequence have the very same span, and are neighbours in the batch.
inline bool same_sequence(const Chunk& a, const Chunk& b) {
  return a.pages.data() == b.pages.data();
}

// A stable sort by this makes neighbours of the chunks that read the same pages.
inline bool in_page_order(const Chunk& a, const Chunk& b) {
  return !same_sequence(a, b) && std::ranges::lexicographical_compare(a.pages, b.pages);
}

}  // namespace kvfork
