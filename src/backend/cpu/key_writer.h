#pragma once

#include <atomic>
#include <cstddef>
#include <span>
#include <vector>

#include "backend/batch.h"
#include "backend/cpu/context.h"
#include "backend/cpu/pages.h"

namespace kvfork::cpu {

// The first half of attention: puts a layer's new keys and values where the second half reads them.
class KeyWriter {
 public:
  KeyWriter(const Context& context, Pages& pages) : context_(context), pages_(&pages) {}

  void begin(const Batch& batch);
  std::size_t position(std::size_t row) const { return positions_[row]; }

  // Makes the batch's page copies and stores every row's key and value, or zeros if either is not
  // finite. Those of transient rows stay in `qkv`.
  void write(Rows& qkv, const Attention& attention);
  // The same for final hidden states.
  void write_hidden(const Rows& hidden);
  // The chunks that met a non-finite number since begin().
  std::vector<std::size_t> failed_chunks() const;

  // Applies a head's norm and RoPE. Returns `out`, or `head` itself if there is neither. Valid
  // after write().
  const float* encode(const float* head, std::size_t row, const Attention& attention,
                      const Norm* norm, float* out) const;
  // Puts a transient row's key and value in a slice of scratch memory.
  void put_transient(const float* qkv_row, const Attention& attention, std::size_t head,
                     std::byte* slice, std::size_t slot) const;

 private:
  // A chunk's rows within one page.
  struct Stretch {
    // Those that may depend on each other have the same: they write one page or, as a copy must see
    // the slots that earlier chunks have filled, pages of one depth in a batch that has copies.
    std::size_t queue = 0;
    std::size_t chunk = 0;
    std::size_t depth = 0;  // Of that page, in the tree.
    std::size_t row = 0;
    std::size_t rows = 0;
  };

  const LayerShape& shape_of(const Attention& attention) const {
    return pages_->shape().layers[attention.layer];
  }
  void prepare_angles(const std::vector<float>& frequencies, float scale);
  // Calls write_part(part, stretch) for every pair. A task is one part of one queue.
  template <typename Write>
  void for_stretches(std::size_t parts, std::size_t row_cost, const Write& write_part);
  void write_head(Rows& qkv, const Attention& attention, std::size_t head, const Stretch& stretch);
  void write_band(const Rows& hidden, std::size_t first, std::size_t width, const Stretch& stretch);
  std::size_t key_offset(const Attention& attention, std::size_t head) const;
  std::size_t value_offset(const Attention& attention, std::size_t head) const;

  Context context_;
  Pages* pages_;
  const Batch* batch_ = nullptr;
  std::vector<std::size_t> positions_;  // Of the batch's rows.
  std::vector<Stretch> stretches_;
  std::vector<std::span<const Stretch>> queues_;  // One thread takes each, in row order.
  std::vector<std::atomic<bool>> failed_;         // By chunk.
  const std::vector<float>* angles_of_ = nullptr;
  Rows angles_;  // Each row's cosines, then its sines.
};

}  // namespace kvfork::cpu
