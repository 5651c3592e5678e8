#pragma once

#include <cstddef>
#include <span>

#include "backend/cpu/attention_plan.h"
#include "backend/cpu/context.h"
#include "backend/cpu/key_writer.h"
#include "backend/cpu/pages.h"
#include "backend/cpu/product.h"

namespace kvfork::cpu {

// What the tasks of one layer's attention share.
struct AttentionJob {
  const LayerShape& shape() const { return pages.shape().layers[attention.layer]; }
  std::size_t tasks() const { return plan.groups().size() * shape().kv_heads; }
  // Of one tile's queries,
  std::size_t query_lines() const;
  // and of its state: its peaks, its masses and its weighted values.
  std::size_t state_lines() const;

  const Context& context;
  const Pages& pages;
  const KeyWriter& keys;
  const AttentionPlan& plan;
  const Rows& qkv;
  const Attention& attention;
  std::span<Scratch<std::byte>> transient_slices;  // By thread.
};

// One group of rows and one key head. Its queries, a (row, query head) each, are cut into tiles. A
// tile attends to each segment afresh, and their states are folded left to right, so the bits do
// not depend on which thread makes which.
class AttentionTask {
 public:
  AttentionTask(const AttentionJob& job, std::size_t index);

  std::size_t index() const { return index_; }
  std::size_t tiles() const { return tiling_.tiles; }
  // It counts them from the first that its window reaches.
  std::size_t segments() const { return group_.segments(job_.attention.window); }

  void pack(std::size_t tile, kernels::Line* queries) const;
  void attend(std::size_t segment, std::size_t tile, const kernels::Line* queries,
              kernels::Line* out, std::size_t thread) const;
  void fold(std::size_t tile, kernels::Line* total, kernels::Line* next) const;
  void write(std::size_t tile, kernels::Line* total, Rows& out) const;

 private:
  const AttentionPlan::Row* first_row(std::size_t tile) const;
  template <typename Visit>
  void for_queries(const Rows& touched, std::size_t tile, const Visit& visit) const;
  kernels::SegmentView view_of(const AttentionPlan::Row& row, std::size_t segment) const;
  void assemble(const AttentionPlan::Row& row, std::size_t segment, std::size_t lane,
                std::size_t thread, kernels::SegmentView& view) const;

  const AttentionJob& job_;
  std::size_t index_;
  std::size_t head_dim_;
  std::size_t fan_;  // Query heads a key head.
  std::size_t head_;
  AttentionPlan::Group group_;
  std::size_t slice_offset_;
  Tiling tiling_;
};

}  // namespace kvfork::cpu
