// The unit in which the cache is allotted. The cache deals in ids; a backend owns the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace kvfork {

using PageId = std::uint32_t;

// Position p of any sequence lies in slot p % kPageTokens of its page p / kPageTokens.
inline constexpr std::size_t kPageTokens = 32;

// The widest key that a page can hold, and the widest that every device can.
inline constexpr std::size_t kMaxHeadDim = 512;
inline constexpr std::size_t kCommonHeadDim = 256;

// A sequence that parts from another within a page goes on in a copy of it.
struct PageCopy {
  PageId from = 0;
  PageId to = 0;
};

// Where a hybrid's recurrent state after that many tokens lies.
struct HeldSnapshot {
  std::size_t position = 0;
  std::vector<PageId> pages;
};

}  // namespace kvfork
