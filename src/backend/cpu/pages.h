#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/cpu/slice.h"
#include "backend/cpu/snapshot_layout.h"
#include "base/memory.h"
#include "base/page.h"
#include "base/thread_pool.h"
#include "tensor/token_states.h"

namespace kvfork::cpu {

// The cache's bytes. A page is a slice for each layer and head, then its tokens' hidden states.
// Every slot of every slice is finite at all times, used or not: attention multiplies masked values
// by zero rather than skipping them. In a hybrid, a page may hold part of a snapshot instead.
class Pages {
 public:
  Pages(const StateShape& shape, std::size_t count);

  static std::size_t page_bytes(const StateShape& shape);

  const StateShape& shape() const { return shape_; }
  SliceLayout layout(std::size_t layer) const {
    return {shape_.element, shape_.layers[layer].head_dim};
  }

  std::size_t stride() const { return stride_; }
  std::byte* bytes(PageId page) const { return memory_.data() + page * stride_; }
  std::size_t slice_offset(std::size_t layer, std::size_t head) const {
    return starts_[layer].in_page + head * layout(layer).bytes();
  }
  float* hidden(PageId page, std::size_t slot) const {
    return reinterpret_cast<float*>(bytes(page) + starts_.back().in_page) +
           slot * shape_.hidden_size;
  }

  const SnapshotLayout& snapshot_layout() const { return snapshot_layout_; }
  float* strip(std::span<const PageId> snapshot, const SnapshotLayout::Strip& strip) const {
    return reinterpret_cast<float*>(bytes(snapshot[strip.page]) + strip.offset);
  }

  // One of these comes before a page is written. Half of a snapshot's float may be a NaN in
  // bfloat16, so such a page is wiped before it takes tokens.
  void use_for_snapshot(std::span<const PageId> pages);
  void use_for_tokens(PageId page);

  void copy(PageCopy copy);
  void discard(std::span<const PageId> ascending);
  void import_states(const TokenStates& states, PageId page, std::size_t slot, ThreadPool& pool);
  void export_states(PageId page, std::size_t slot, std::size_t count, TokenStates& out,
                     std::size_t at) const;
  void import_snapshot(std::span<const float> floats, std::span<const PageId> pages);
  void export_snapshot(std::span<const PageId> pages, std::span<float> floats) const;

 private:
  // Where a layer's bytes begin.
  struct Start {
    std::size_t in_page = 0;
    std::size_t in_token = 0;  // Among a token's keys in TokenStates.
  };

  static std::vector<Start> starts_of(const StateShape& shape);
  std::size_t vector_offset(std::size_t token, std::size_t layer, std::size_t head) const;
  // Calls visit(a row of a strip, its offset among the snapshot's floats, its length).
  template <typename Visit>
  void for_strip_rows(std::span<const PageId> pages, const Visit& visit) const;

  StateShape shape_;
  std::vector<Start> starts_;  // Of each layer, and of what follows the last.
  std::size_t stride_;
  Memory memory_;
  SnapshotLayout snapshot_layout_;
  std::vector<bool> held_snapshot_;  // By page.
};

}  // namespace kvfork::cpu
