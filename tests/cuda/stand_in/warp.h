// The instructions that a warp's lanes carry out together, with the layouts of the PTX ISA manual.
#pragma once

#include <array>
#include <cstdint>

namespace kvfork::stand_in {

inline constexpr int kWarpSize = 32;

// One lane's operands and results.
struct Registers {
  std::uint64_t value;  // Of a shuffle.
  int source_lane;
  const void* row;     // Of a matrix load, which fills `a`.
  std::uint32_t a[4];  // Pairs of 16-bit elements, the first in the low half.
  std::uint32_t b[2];
  float c[4];
};
using Warp = std::array<Registers, kWarpSize>;

void shuffle_values(Warp& warp);             // shfl.sync.idx
void load_fragments(Warp& warp);             // ldmatrix.m8n8.x4.b16
void load_fragments_transposed(Warp& warp);  // ldmatrix.m8n8.x4.trans.b16
void multiply_fragments(Warp& warp);         // mma.m16n8k16.row.col.f32.bf16.bf16.f32

}  // namespace kvfork::stand_in
