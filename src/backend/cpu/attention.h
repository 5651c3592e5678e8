#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/attention_plan.h"
#include "backend/cpu/context.h"
#include "backend/cpu/key_writer.h"
#include "backend/cpu/pages.h"
#include "backend/cpu/product.h"

namespace kvfork::cpu {

// The second half of attention: every query reads the stored keys and values.
//
// A task is one group of rows and one key head. Its queries, a (row, query head) each, are cut into
// tiles, and each tile's segments are folded left to right. When that gives too few tasks, the
// threads share out the (segment, tile) pairs, and the same fold follows: the bits are the same.
class SharedAttention {
 public:
  SharedAttention(const Context& context, const Pages& pages, const KeyWriter& keys);

  void begin(const Batch& batch);
  void run(const Rows& qkv, const Attention& attention, Rows& out);

 private:
  struct alignas(64) Workspace {
    Scratch<kernels::Line> queries;  // An operand a tile.
    Scratch<kernels::Line> states;   // One a tile, and one for the segment at hand.
    Scratch<std::byte> transient_slices;
  };
  class Task;

  const LayerShape& shape_of(const Attention& attention) const {
    return pages_->shape().layers[attention.layer];
  }
  std::size_t group_rows(const Attention& attention, std::size_t rows) const;
  std::size_t query_lines(const Attention& attention) const;  // Of one tile.
  // Of one tile's state: its peaks, its masses and its weighted values.
  std::size_t state_lines(const Attention& attention) const;
  bool leaves_threads_idle(const Attention& attention) const;
  void run_whole(const Rows& qkv, const Attention& attention, Rows& out);
  void run_by_segment(const Rows& qkv, const Attention& attention, Rows& out);

  Context context_;
  const Pages* pages_;
  const KeyWriter* keys_;
  const Batch* unplanned_ = nullptr;
  AttentionPlan plan_;
  Scratch<kernels::Line> shared_queries_;
  Scratch<kernels::Line> partial_states_;
  std::vector<Workspace> workspaces_;
};

}  // namespace kvfork::cpu
