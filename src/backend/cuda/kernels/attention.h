// Attention in two kernels. The first takes tiles of queries through the pages of one segment, and
// leaves a partial softmax for each query. The second folds each query's segments, left to right.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "backend/cuda/kernels/record.h"
#include "backend/cuda/kernels/views.h"

namespace kvfork::cuda {

// Softmax starts afresh at every multiple of this. Changing it changes the bits.
inline constexpr std::size_t kSegmentTokens = 512;

// A row of the batch. With g query heads to a key head, reader i has the g queries from g * i on.
struct Reader {
  std::uint32_t row = 0;
  std::uint32_t first_seen = 0;  // The first position in its window.
  std::uint32_t position = 0;
  std::uint32_t first_partial = 0;  // That of first_seen's segment. The later ones follow it.
};

// One page, as some of a tile's queries see it. Slots below `stored` come from the page, those from
// there to `filled` from a transient chunk's own keys, and the rest are zeros.
struct Visit {
  const std::byte* page = nullptr;
  const std::byte* transient = nullptr;
  std::uint64_t queries = 0;  // A bit for each of the tile's.
  std::uint32_t position = 0;
  std::uint16_t stored = 0;
  std::uint16_t filled = 0;
};

struct Tile {
  std::uint32_t segment = 0;
  std::uint32_t first_query = 0;
  std::uint32_t queries = 0;
  std::uint32_t first_visit = 0;  // Its visits ascend by position.
  std::uint32_t visits = 0;
};

// The most queries that a tile may have.
std::size_t tile_queries(const LayerLayout& layout);

// The floats of one head's partial softmax: its weighted values, their weight and their peak score.
constexpr std::size_t partial_floats(const LayerLayout& layout) { return layout.padded_dim() + 2; }

struct Attend {
  LayerLayout layout;
  std::size_t record_bytes = 0;     // From one slot of a page to the next,
  std::size_t transient_bytes = 0;  // and from one transient row to the next.
  std::size_t heads = 0;
  float scale = 1;
  float cap = 0;                       // As Attention's.
  const std::byte* queries = nullptr;  // As StoreHeads leaves them.

  const Reader* readers = nullptr;
  std::size_t first_reader = 0;  // Of those that the tiles serve.
  std::size_t reader_count = 0;
  const Visit* visits = nullptr;
  const Tile* tiles = nullptr;
  std::size_t tile_count = 0;

  float* partials = nullptr;  // [the readers' partials, heads, partial_floats]
  FloatRows out;
};

void queue(const Attend& arguments, cudaStream_t stream);

}  // namespace kvfork::cuda
