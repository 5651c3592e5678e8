#include "cache/page_pool.h"

#include <algorithm>
#include <functional>

namespace kvfork {

PageId PagePool::take() noexcept {
  if (free_.empty()) return static_cast<PageId>(touched_++);
  const PageId page = free_.back();
  free_.pop_back();
  reported_ = std::min(reported_, free_.size());
  return page;
}

std::vector<PageId> PagePool::idle() {
  std::ranges::sort(free_, std::greater());  // The lowest go out first again.
  reported_ = free_.size();
  return {free_.rbegin(), free_.rend()};
}

}  // namespace kvfork
