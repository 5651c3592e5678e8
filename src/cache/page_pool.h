#pragma once

#include <cstddef>
#include <vector>

#include "base/page.h"

namespace kvfork {

// Hands out page ids. It reuses a page before it touches a new one, so memory is taken as needed.
class PagePool {
 public:
  explicit PagePool(std::size_t capacity) : capacity_(capacity) { free_.reserve(capacity); }

  std::size_t capacity() const { return capacity_; }
  std::size_t used() const { return touched_ - free_.size(); }
  bool is_empty() const { return used() == capacity_; }

  // It must not be empty.
  PageId take() noexcept;
  void give_back(PageId page) noexcept { free_.push_back(page); }

  // The pages that were once used and now are not, ascending.
  std::vector<PageId> idle();
  // How many of those have been used since idle() last gave them.
  std::size_t newly_idle() const { return free_.size() - reported_; }

 private:
  std::size_t capacity_;
  std::size_t touched_ = 0;
  std::vector<PageId> free_;
  std::size_t reported_ = 0;  // At the front of free_.
};

}  // namespace kvfork
