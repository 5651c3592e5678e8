// Finds places in rank order, with a block for a row. rank_at(i) gives the rank of item i.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/kernels/folds.cuh"
#include "backend/cuda/kernels/rank.h"

namespace kvfork::cuda {

// nth_rank() uses this much shared memory, after that of the folds.
inline constexpr int kDigits = 256;
inline constexpr std::size_t kSelectionBytes = kDigits * sizeof(std::uint32_t);

template <typename RankAt>
__device__ RankKey best_rank(std::size_t items, const RankAt& rank_at) {
  RankKey best = 0;
  for (std::size_t i = threadIdx.x; i < items; i += blockDim.x) best = Max()(best, rank_at(i));
  return fold_block<Max>(best);
}

// A rank with the score of the n-th item, that exactly n items reach. 1 <= n <= items. It is found
// a byte at a time, by counting, so the order in which the threads count does not matter.
template <typename RankAt>
__device__ RankKey nth_rank(std::size_t items, std::uint32_t n, const RankAt& rank_at) {
  auto* counts = reinterpret_cast<std::uint32_t*>(ptx::shared_memory() + kFoldBytes);
  RankKey found = 0;
  RankKey known = 0;  // The bits of `found` that are settled.
  for (int shift = 56;; shift -= 8) {
    for (int digit = thread_index(); digit < kDigits; digit += thread_count()) counts[digit] = 0;
    __syncthreads();
    for (std::size_t i = threadIdx.x; i < items; i += blockDim.x) {
      const RankKey rank = rank_at(i);
      if ((rank & known) == found) atomicAdd(&counts[rank >> shift & 0xFFU], 1U);
    }
    __syncthreads();
    int digit = kDigits - 1;
    for (; counts[digit] < n; --digit) n -= counts[digit];
    const bool is_settled = shift <= 32 && counts[digit] == n;
    __syncthreads();
    found |= static_cast<RankKey>(digit) << shift;
    known |= RankKey{0xFF} << shift;
    if (is_settled) return found;
  }
}

}  // namespace kvfork::cuda
