#pragma once

#include <string_view>

#include "backend/batch.h"

namespace kvfork {

// The chunks of one sequence have the very same span, and are neighbours in the batch.
inline bool same_sequence(const Chunk& a, const Chunk& b) {
  return a.pages.data() == b.pages.data();
}

// A stable sort by this makes neighbours of the chunks that read the same pages.
inline bool in_page_order(const Chunk& a, const Chunk& b) {
  // Any order of ids will do. Their bytes compare many at a time, and most of them agree.
  const auto bytes = [](const Chunk& chunk) {
    return std::string_view(reinterpret_cast<const char*>(chunk.pages.data()),
                            chunk.pages.size_bytes());
  };
  return !same_sequence(a, b) && bytes(a) < bytes(b);
}

}  // namespace kvfork
