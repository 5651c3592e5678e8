#include <algorithm>
#include <cmath>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/tile.cuh"
#include "base/page.h"

namespace kvfork::cuda {
namespace {

constexpr int kSlots = kPageTokens;
constexpr int kSlotFragments = kSlots / kFragmentColumns;

// A block has a warp for every 16 queries. Heads are at most kDim wide.
template <typename T, int kDim>
struct Block {
  using Rows = SharedRows<T, kDim>;
  // Registers hold no more sums than this, so a wider head has a block for each slice of its
  // values.
  static constexpr int kSlice = std::min<int>(kDim, kCommonHeadDim);
  static constexpr int kSlices = kDim / kSlice;
  using Values = SharedRows<T, kSlice>;
  // To fit the 99 KB of the smallest cards, wide heads come fewer at a time, and the widest have
  // one room for keys and values in turn.
  static constexpr int kQueries = std::min<int>(64, (32 << 10) / (kDim * sizeof(T)));
  static constexpr bool kTakesTurns = kDim * sizeof(T) > 1024;
  static constexpr int kThreads = kQueries / kFragmentRows * kWarpLanes;
  static constexpr std::size_t kSharedBytes =
      (kQueries + kSlots) * Rows::kRowBytes + (kTakesTurns ? 0 : kSlots * Values::kRowBytes);

  __device__ static Rows queries() { return {reinterpret_cast<T*>(ptx::shared_memory())}; }
  __device__ static Rows keys() { return queries().from(kQueries); }
  __device__ static Values values() { return {keys()[kTakesTurns ? 0 : kSlots]}; }

  // vector_of(row) is the start of `width` numbers of a padded head, or null.
  template <typename To, typename VectorOf>
  __device__ __forceinline__ static void request(To to, int rows, int width, const Attend& a,
                                                 const VectorOf& vector_of) {
    to.template fill<kThreads>(rows, a.queries, [&](int row, int column) {
      const auto* vector = column < width ? reinterpret_cast<const T*>(vector_of(row)) : nullptr;
      return vector != nullptr ? vector + column : nullptr;
    });
    ptx::commit_copies();
  }

  // `offset` is that of a key or a value within its layer.
  template <typename To>
  __device__ __forceinline__ static void request_page(To to, int width, const Attend& a,
                                                      const Visit& visit, std::size_t offset) {
    request(to, kSlots, width, a, [&](int slot) -> const std::byte* {
      if (slot >= visit.filled) return nullptr;
      if (slot >= visit.stored)
        return visit.transient + (slot - visit.stored) * a.transient_bytes + offset;
      return visit.page + slot * a.record_bytes + a.layout.offset + offset;
    });
  }
};

// One query head of one row.
struct Query {
  Reader reader;
  std::size_t head;

  __device__ Query(const Attend& a, const Tile& tile, std::size_t kv_head, int index) {
    const auto group = static_cast<std::uint32_t>(a.heads / a.layout.kv_heads);
    // Spare rows of a tile repeat its first query, and no visit has their bits.
    const std::uint32_t query =
        tile.first_query + (index < static_cast<int>(tile.queries) ? index : 0);
    reader = a.readers[query / group];
    head = kv_head * group + query % group;
  }
};

__device__ float* partial_of(const Attend& a, const Reader& reader, std::size_t head,
                             std::size_t segment) {
  const std::size_t index = reader.first_partial + segment - reader.first_seen / kSegmentTokens;
  return a.partials + (index * a.heads + head) * partial_floats(a.layout);
}

// The softmax so far of one of a lane's two queries. `weight` is this lane's share of the sum.
struct Softmax {
  float peak = kMinusInfinity;
  float weight = 0;

  // Turns the scores in half `half` of each fragment into weights, and returns what the earlier
  // weights shrink by. If all are masked, the weights are exactly 0 and it returns exactly 1.
  __device__ __forceinline__ float absorb(float (&scores)[kSlotFragments][4], int half, float scale,
                                          int first_slot, int last_slot) {
    float highest = peak;
#pragma unroll
    for (int i = 0; i < 2 * kSlotFragments; ++i) {
      const int slot = i / 2 * kFragmentColumns + lane_column() + i % 2;
      float& score = scores[i / 2][2 * half + i % 2];
      score = slot >= first_slot && slot <= last_slot ? score * scale : kMinusInfinity;
      highest = std::fmax(highest, score);
    }
    highest = fold_lanes<Max, kRowLanes>(highest);

    const float shrink = highest == peak ? 1 : std::exp(peak - highest);
    const float shift = highest == kMinusInfinity ? 0 : highest;
    peak = highest;
    weight *= shrink;
#pragma unroll
    for (int i = 0; i < 2 * kSlotFragments; ++i) {
      float& score = scores[i / 2][2 * half + i % 2];
      score = std::exp(score - shift);
      weight += score;
    }
    return shrink;
  }
};

// Leaves scores that are still to be multiplied by the cap.
__device__ __forceinline__ void squash(float (&scores)[kSlotFragments][4], float scale) {
#pragma unroll
  for (int i = 0; i < 4 * kSlotFragments; ++i) {
    scores[i / 4][i % 4] = std::tanh(scores[i / 4][i % 4] * scale);
  }
}

// A block for each tile, key head and slice. Values arrive while the keys are multiplied, and the
// next page's keys while the values are, unless they take turns.
template <typename T, int kDim>
__global__ void __launch_bounds__((Block<T, kDim>::kThreads), 1) attend_segments(const Attend a) {
  using B = Block<T, kDim>;
  const Tile tile = a.tiles[block_index() / B::kSlices / a.layout.kv_heads];
  const std::size_t kv_head = block_index() / B::kSlices % a.layout.kv_heads;
  const Visit* visits = a.visits + tile.first_visit;
  const auto width = static_cast<int>(a.layout.padded_dim());
  const int left = static_cast<int>(block_index() % B::kSlices) * B::kSlice;
  const int columns = width - left;  // Of which this block has the first slice.
  const auto request_keys = [&](std::uint32_t v) {
    if (v == tile.visits) return;
    B::request_page(B::keys(), width, a, visits[v], a.layout.key_offset(kv_head));
  };
  const auto request_values = [&](const Visit& visit) {
    const std::size_t offset = a.layout.value_offset(kv_head) + left * sizeof(T);
    B::request_page(B::values(), columns, a, visit, offset);
  };

  B::request(B::queries(), B::kQueries, width, a, [&](int index) {
    const Query query(a, tile, kv_head, index);
    return a.queries + a.layout.key_offset(query.reader.row * a.heads + query.head);
  });
  request_keys(0);

  const int top = warp_index() * kFragmentRows;
  const int indices[2] = {top + lane_row(), top + lane_row() + 8};
  const Query queries[2] = {{a, tile, kv_head, indices[0]}, {a, tile, kv_head, indices[1]}};
  Softmax softmaxes[2];
  float sums[B::kSlice / kFragmentColumns][4] = {};

  for (std::uint32_t v = 0; v < tile.visits; ++v) {
    const Visit visit = visits[v];
    const bool warp_reads = (visit.queries >> top & 0xFFFFU) != 0;
    ptx::wait_for_copies<0>();
    __syncthreads();
    if constexpr (!B::kTakesTurns) request_values(visit);

    float scores[1][kSlotFragments][4] = {};
    if (warp_reads) {
      for (int k = 0; k < width; k += kStepDepth<T>) {
        multiply_rows(scores, B::queries().from(top, k), B::keys().from(0, k));
      }
      if (a.cap > 0) squash(scores[0], a.scale / a.cap);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Reader& reader = queries[half].reader;
        const bool reads = (visit.queries >> indices[half] & 1U) != 0;
        const auto start = static_cast<int>(visit.position);
        const float shrink =
            softmaxes[half].absorb(scores[0], half, a.cap > 0 ? a.cap : a.scale,
                                   static_cast<int>(reader.first_seen) - start,
                                   reads ? static_cast<int>(reader.position) - start : -1);
#pragma unroll
        for (auto& fragment : sums) {
          fragment[2 * half] *= shrink;
          fragment[2 * half + 1] *= shrink;
        }
      }
    }

    if constexpr (B::kTakesTurns) {
      __syncthreads();
      request_values(visit);
    }
    ptx::wait_for_copies<0>();
    __syncthreads();
    if constexpr (!B::kTakesTurns) request_keys(v + 1);
    if (warp_reads) weigh_rows(sums, scores[0], B::values(), columns);
    if constexpr (B::kTakesTurns) {
      __syncthreads();
      request_keys(v + 1);
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float weight = fold_lanes<Sum, kRowLanes>(softmaxes[half].weight);
    if (indices[half] >= static_cast<int>(tile.queries)) continue;
    float* partial = partial_of(a, queries[half].reader, queries[half].head, tile.segment);
#pragma unroll
    for (int j = 0; j < B::kSlice / kFragmentColumns; ++j) {
      if (j * kFragmentColumns >= columns) continue;
      store_pair(partial + left + j * kFragmentColumns + lane_column(), &sums[j][2 * half]);
    }
    if (left == 0 && lane_column() == 0) {
      partial[width] = weight;
      partial[width + 1] = softmaxes[half].peak;
    }
  }
}

// A thread for each number of the output.
__global__ void fold_segments(const Attend a) {
  const std::size_t column = flat_index() % a.out.width;
  if (flat_index() / a.out.width >= a.reader_count) return;
  const Reader reader = a.readers[a.first_reader + flat_index() / a.out.width];
  const std::size_t head = column / a.layout.head_dim;
  const std::size_t width = a.layout.padded_dim();
  const std::size_t first = reader.first_seen / kSegmentTokens;
  const std::size_t last = reader.position / kSegmentTokens;

  float peak = kMinusInfinity;
  for (std::size_t segment = first; segment <= last; ++segment) {
    peak = std::fmax(peak, partial_of(a, reader, head, segment)[width + 1]);
  }
  float sum = 0;
  float weight = 0;
  for (std::size_t segment = first; segment <= last; ++segment) {
    const float* partial = partial_of(a, reader, head, segment);
    const float shrink = std::exp(partial[width + 1] - peak);
    sum = std::fma(partial[column % a.layout.head_dim], shrink, sum);
    weight = std::fma(partial[width], shrink, weight);
  }
  // Masked slots can flip the sign of a zero, and adding zero settles it.
  a.out[reader.row][column] = sum / weight + 0.0F;
}

// Calls use(Block<T, kDim>()) with the narrowest block that holds the heads.
template <typename T, typename Use>
auto with_block_of(const LayerLayout& layout, const Use& use) {
  if (layout.head_dim <= 64) return use(Block<T, 64>());
  if (layout.head_dim <= 128) return use(Block<T, 128>());
  if (layout.head_dim <= kCommonHeadDim) return use(Block<T, kCommonHeadDim>());
  return use(Block<T, kMaxHeadDim>());
}

template <typename Use>
auto with_block(const LayerLayout& layout, const Use& use) {
  return layout.element == Element::kFloat32 ? with_block_of<float>(layout, use)
                                             : with_block_of<BFloat16>(layout, use);
}

}  // namespace

std::size_t tile_queries(const LayerLayout& layout) {
  return with_block(layout, [](auto block) -> std::size_t { return decltype(block)::kQueries; });
}

void queue(const Attend& arguments, cudaStream_t stream) {
  with_block(arguments.layout, [&]<typename T, int kDim>(Block<T, kDim> /*block*/) {
    launch(attend_segments<T, kDim>,
           {.blocks = arguments.tile_count * arguments.layout.kv_heads * Block<T, kDim>::kSlices,
            .threads = Block<T, kDim>::kThreads,
            .shared_bytes = Block<T, kDim>::kSharedBytes},
           stream, arguments);
  });
  launch(fold_segments, flat_grid(arguments.reader_count * arguments.out.width), stream, arguments);
}

}  // namespace kvfork::cuda
