#include <cmath>

#include "backend/cuda/kernels/norm.cuh"
#include "backend/cuda/kernels/numbers.cuh"
#include "backend/cuda/kernels/store.h"

namespace kvfork::cuda {
namespace {

// RoPE pairs each number with the one `half` away. The angle is rounded as transformers does.
__device__ float rotated(const Normalised<OneWarp>& head, std::size_t i, std::size_t half,
                         const float* frequencies, float scale, std::uint32_t position) {
  const bool is_first = i < half;
  const float angle = static_cast<float>(position) * frequencies[is_first ? i : i - half];
  const float partner = is_first ? -head[i + half] : head[i - half];
  return head[i] * (std::cos(angle) * scale) + partner * (std::sin(angle) * scale);
}

// A warp for each head of each row.
__global__ void store_heads(const StoreHeads a) {
  const LayerLayout& layout = a.layout;
  const std::size_t all_heads = a.heads + 2 * layout.kv_heads;
  const std::size_t row = flat_index() / kWarpLanes / all_heads;
  const std::size_t index = flat_index() / kWarpLanes % all_heads;
  if (row >= a.qkv.rows) return;

  const bool is_query = index < a.heads;
  const bool is_value = index >= a.heads + layout.kv_heads;
  const NormView norm = is_query ? a.query_norm : is_value ? NormView() : a.key_norm;
  const Normalised<OneWarp> head(a.qkv[row] + index * layout.head_dim, layout.head_dim, norm);
  const RowPlaces own = a.to.rows[row];

  for (std::size_t i = lane_index(); i < layout.padded_dim(); i += kWarpLanes) {
    float value = 0;
    if (i < layout.head_dim) {
      value = is_value || i >= a.rotated
                  ? head[i]
                  : rotated(head, i, a.rotated / 2, a.frequencies, a.rope_scale, own.position);
    }
    if (is_query) {
      write_element(a.queries + layout.key_offset(row * a.heads + index), layout.element, i, value);
      continue;
    }
    if (!is_in_range(value)) {
      a.to.failed[own.chunk] = 1;
      value = 0;
    }
    for (std::uint32_t p = own.first; p < own.end; ++p) {
      const Place& place = a.to.places[p];
      // Values follow keys in a record, as they do in the row.
      std::byte* layer = place.states + (place.is_transient ? 0 : layout.offset);
      write_element(layer + layout.key_offset(index - a.heads), layout.element, i, value);
    }
  }
}

__global__ void __launch_bounds__(kMaxRowThreads) store_hidden(const StoreHidden a) {
  float* row = a.hidden[block_index()];
  const Normalised<WholeBlock> normalised(row, a.hidden.width, a.norm);
  const RowPlaces own = a.to.rows[block_index()];
  for (std::size_t i = threadIdx.x; i < a.hidden.width; i += blockDim.x) {
    row[i] = normalised[i];
    if (!is_in_range(row[i])) a.to.failed[own.chunk] = 1;
    for (std::uint32_t p = own.first; p < own.end; ++p) {
      if (float* hidden = a.to.places[p].hidden) hidden[i] = row[i];
    }
  }
}

}  // namespace

void queue(const StoreHeads& arguments, cudaStream_t stream) {
  const std::size_t warps = arguments.qkv.rows * (arguments.heads + 2 * arguments.layout.kv_heads);
  launch(store_heads, flat_grid(warps * kWarpLanes), stream, arguments);
}

void queue(const StoreHidden& arguments, cudaStream_t stream) {
  launch(store_hidden, row_grid(arguments.hidden.rows, arguments.hidden.width), stream, arguments);
}

}  // namespace kvfork::cuda
