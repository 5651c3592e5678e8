#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/cpu/slice.h"
#include "base/memory.h"
#include "base/page.h"
#include "base/thread_pool.h"
#include "tensor/token_states.h"

namespace kvfork::cpu {

// The cache's bytes. A page is a slice for each layer and head, then its tokens' hidden states.
// Every slot of every slice is finite at all times, used or not: attention multiplies masked values
// by zero rather than skipping them.
class Pages {
 public:
  Pages(const StateShape& shape, std::size_t count);

  static std::size_t page_bytes(const StateShape& shape);

  const StateShape& shape() const { return shape_; }
  SliceLayout layout(std::size_t layer) const {
    return {shape_.element, shape_.layers[layer].head_dim};
  }

  std::byte* bytes(PageId page) const { return memory_.data() + page * stride_; }
  std::size_t slice_offset(std::size_t layer, std::size_t head) const {
    return starts_[layer].in_page + head * layout(layer).bytes();
  }
  float* hidden(PageId page, std::size_t slot) const {
    return reinterpret_cast<float*>(bytes(page) + starts_.back().in_page) +
           slot * shape_.hidden_size;
  }

  void copy(PageCopy copy);
  void discard(std::span<const PageId> ascending);
  void import_states(const TokenStates& states, PageId page, std::size_t slot, ThreadPool& pool);
  void export_states(PageId page, std::size_t slot, std::size_t count, TokenStates& out,
                     std::size_t at) const;

 private:
  // Where a layer's bytes begin.
  struct Start {
    std::size_t in_page = 0;
    std::size_t in_token = 0;  // Among a token's keys in TokenStates.
  };

  static std::vector<Start> starts_of(const StateShape& shape);
  std::size_t vector_offset(std::size_t token, std::size_t layer, std::size_t head) const;

  StateShape shape_;
  std::vector<Start> starts_;  // Of each layer, and of what follows the last.
  std::size_t stride_;
  Memory memory_;
};

}  // namespace kvfork::cpu
