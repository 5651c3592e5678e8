// The unit in which the cache is allotted. The cache deals in ids; a backend owns the bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kvfork {

using PageId = std::uint32_t;

// Position p of any sequence lies in slot p % kPageTokens of its page p / kPageTokens.
inline constexpr std::size_t kPageTokens = 32;

// The widest key that a page can hold.
inline constexpr std::size_t kMaxHeadDim = 256;

// A sequence that parts from another within a page goes on in a copy of it.
struct PageCopy {
  PageId from = 0;
  PageId to = 0;
};

}  // namespace kvfork
