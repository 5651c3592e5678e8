// Turns rows of floats into the rotated int8 groups of kernels/layout.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/generic/simd.h"
#include "kernels/layout.h"

namespace kvfork::kernels {

template <typename Isa>
class Quantiser {
 public:
  static void pack_row(const float* row, std::size_t depth, Line* out, std::size_t rows) {
    for (std::size_t first = 0; first < depth; first += kGroupDepth) {
      const std::size_t count = depth - first < kGroupDepth ? depth - first : kGroupDepth;
      pack_group(row + first, count, out, rows);
      out += (1 + kGroupDepth / kRotationWidth) * rows;
    }
  }

  static void unrotate(float* x) {
    Floats block[kVectors];
    for (std::size_t v = 0; v < kVectors; ++v) block[v] = V::load(x + v * V::kWidth);
    hadamard(block);
    for (std::size_t v = 0; v < kVectors; ++v) {
      V::store(x + v * V::kWidth, flip(block[v], v) * kNormaliser);
    }
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  static constexpr std::size_t kVectors = kRotationWidth / V::kWidth;
  static constexpr float kNormaliser = 0.125F;  // 1 / sqrt(kRotationWidth)

  // Arbitrary signs go first. Without them, values that share a sign would add up to one outlier.
  static Floats flip(Floats x, std::size_t vector) {
    constexpr std::uint64_t kSigns = 0x9E3779B97F4A7C15U;
    const auto signs = static_cast<std::uint32_t>(kSigns >> vector * V::kWidth);
    return V::from_bits(V::bits(x) ^ (signs + Words{}) >> V::lane_numbers() << 31);
  }

  template <std::size_t kDistance = 1>
  [[gnu::always_inline]] static void hadamard(Floats (&x)[kVectors]) {
#pragma GCC unroll 16
    for (std::size_t v = 0; v < kVectors; ++v) {
      if constexpr (kDistance < V::kWidth) {
        const Floats signs = (V::lane_numbers() & kDistance) == 0 ? V::splat(1) : V::splat(-1);
        x[v] = Isa::fma(x[v], signs, V::template swap<kDistance>(x[v]));
      } else if (constexpr std::size_t kApart = kDistance / V::kWidth; (v & kApart) == 0) {
        const Floats difference = x[v] - x[v + kApart];
        x[v] += x[v + kApart];
        x[v + kApart] = difference;
      }
    }
    if constexpr (2 * kDistance < kRotationWidth) hadamard<2 * kDistance>(x);
  }

  static void pack_group(const float* row, std::size_t count, Line* out, std::size_t rows) {
    const std::size_t blocks = (count + kRotationWidth - 1) / kRotationWidth;
    Floats rotated[kGroupDepth / kRotationWidth][kVectors];
    Floats peaks{};
    Floats faults{};  // The rotation spreads a NaN or an infinity to every vector of its block.
    for (std::size_t block = 0; block < blocks; ++block) {
      Floats x[kVectors];
#pragma GCC unroll 16
      for (std::size_t v = 0; v < kVectors; ++v) {
        x[v] = flip(V::load(row, block * kRotationWidth + v * V::kWidth, count), v);
      }
      hadamard(x);
#pragma GCC unroll 16
      for (std::size_t v = 0; v < kVectors; ++v) {
        rotated[block][v] = x[v];
        peaks = V::max(peaks, V::max(x[v], -x[v]));
      }
      faults += x[0] * 0.0F;
    }

    const float peak = V::max_lanes(peaks);
    const Floats to_integer = V::splat(peak > 1e-30F ? 127 / peak : 0);
    // Adding this leaves the nearest integer in the low bits.
    const Floats shifter = V::splat(0x1.8p23F);
    Words total{};
    for (std::size_t block = 0; block < blocks; ++block) {
      auto* const bytes = reinterpret_cast<std::byte*>(out + (1 + block) * rows);
#pragma GCC unroll 16
      for (std::size_t v = 0; v < kVectors; ++v) {
        const Words integers =
            V::bits(Isa::fma(rotated[block][v], to_integer, shifter)) - V::bits(shifter);
        total += integers;
        Isa::store_low_bytes(bytes + v * V::kWidth, integers);
      }
    }
    out->lanes[0] = peak * (kNormaliser / 127) + V::sum_lanes(faults);
    // Takes back what the weights' offset will add.
    std::uint32_t start = 0;
    for (std::size_t lane = 0; lane < V::kWidth; ++lane)
      start -= total[lane] * Isa::kInt8WeightOffset;
    __builtin_memcpy(&out->lanes[1], &start, sizeof start);
  }
};

}  // namespace kvfork::kernels
