#include "cache/page_pool.h"

#include <algorithm>
#include <functional>

namespace kvfork {

std::optional<PageId> PagePool::take() {
  if (free_.empty()) {
    if (touched_ == capacity_) return std::nullopt;
    return static_cast<PageId>(touched_++);
  }
  const PageId page = free_.back();
  free_.pop_back();
  return page;
}

std::vector<PageId> PagePool::idle() {
  std::ranges::sort(free_, std::greater());  // The lowest go out first again.
  return {free_.rbegin(), free_.rend()};
}

}  // namespace kvfork
