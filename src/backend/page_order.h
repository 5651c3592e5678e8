#pragma once

#include <string_view>

#include "backend/batch.h"

namespace kvfork {

// A stable sort by this makes neighbours of the chunks that read the same pages.
inline bool in_page_order(const Chunk& a, const Chunk& b) {
  // Any order of ids will do. Their bytes compare many at a time, and most of them agree.
  const auto bytes = [](const Chunk& chunk) {
    return std::string_view(reinterpret_cast<const char*>(chunk.pages.data()),
                            chunk.pages.size_bytes());
  };
  // The chunks of one sequence have the very same span.
  return a.pages.data() != b.pages.data() && bytes(a) < bytes(b);
}

}  // namespace kvfork
