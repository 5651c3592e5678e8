#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/cuda/kernels/record.h"
#include "backend/cuda/stream.h"
#include "base/page.h"
#include "tensor/token_states.h"

namespace kvfork::cuda {

// Where each layer and the hidden state lie in a record.
struct RecordLayout {
  explicit RecordLayout(const StateShape& shape);

  std::size_t bytes() const { return hidden_offset + round_up(hidden_size * sizeof(float), 16); }

  std::vector<LayerLayout> layers;
  std::size_t hidden_size;
  std::size_t hidden_offset = 0;
  std::size_t most_layer_bytes = 0;  // A transient row has this much room, for one layer at a time.
};

// The cache's bytes, taken from the card a few pages at a time. A slot holds anything at all until
// it is written, and no kernel reads it before then.
class Pages {
 public:
  Pages(const StateShape& shape, std::size_t count);

  const RecordLayout& layout() const { return layout_; }

  // Of a page that has been written.
  std::byte* record(PageId page, std::size_t slot) const;
  float* hidden(PageId page, std::size_t slot) const;
  // Of a page that is about to be. Throws OutOfMemory if the card has no room for it.
  std::byte* claim(PageId page, std::size_t slot);

  void copy(PageCopy copy, std::size_t slots, Stream& stream);
  void discard(std::span<const PageId> ascending);
  void import_states(const TokenStates& states, PageId page, std::size_t slot, Stream& stream);
  // `out` is filled when the stream has been waited for.
  void export_states(PageId page, std::size_t slot, std::size_t count, TokenStates& out,
                     std::size_t at, Stream& stream) const;

 private:
  static constexpr std::size_t kPagesPerBlock = 16;

  RecordLayout layout_;
  std::size_t count_;
  std::vector<Allocation> blocks_;  // Never resized, so any thread may read a leased page's.
};

}  // namespace kvfork::cuda
