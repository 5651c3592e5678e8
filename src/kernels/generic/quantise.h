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
  static constexpr std::size_t kLineDepth = Isa::kSplitsSigns ? sizeof(Line) / 2 : sizeof(Line);

  static float quantise(const float* x, std::size_t count, std::int8_t* out) {
    return round_group(x, count, [out](std::size_t block, std::size_t k, Words integers) {
      Isa::store_low_bytes(reinterpret_cast<std::byte*>(out + block * kRotationWidth + k),
                           integers);
    });
  }

  static void pack_row(const float* row, std::size_t depth, Line* out, std::size_t rows) {
    for (std::size_t first = 0; first < depth; first += kGroupDepth) {
      const std::size_t count = depth - first < kGroupDepth ? depth - first : kGroupDepth;
      pack_group(row + first, count, out, rows);
      out += (1 + kGroupDepth / kLineDepth) * rows;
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
  static constexpr std::size_t kBlockLines = kRotationWidth / kLineDepth;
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

  // Calls put(a block of the rotation, a depth within it, the integers from there on), and returns
  // their scale.
  template <typename Put>
  [[gnu::always_inline]] static float round_group(const float* row, std::size_t count, Put put) {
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
    for (std::size_t block = 0; block < blocks; ++block) {
#pragma GCC unroll 16
      for (std::size_t v = 0; v < kVectors; ++v) {
        put(block, v * V::kWidth,
            V::bits(Isa::fma(rotated[block][v], to_integer, shifter)) - V::bits(shifter));
      }
    }
    return peak * (kNormaliser / 127) + V::sum_lanes(faults);
  }

  static void pack_group(const float* row, std::size_t count, Line* out, std::size_t rows) {
    Words excess{};  // What the path's way of multiplying adds to every sum.
    out->lanes[0] = round_group(row, count, [&](std::size_t block, std::size_t k, Words integers) {
      Line* const line = out + (1 + block * kBlockLines + k / kLineDepth) * rows;
      std::byte* const bytes = reinterpret_cast<std::byte*>(line) + k % kLineDepth;
      if constexpr (Isa::kSplitsSigns) {
        const Words signs = -(integers >> 31);
        Isa::store_low_bytes(bytes, (integers ^ signs) - signs);
        Isa::store_low_bytes(bytes + kLineDepth, signs);
        excess += integers & signs;
      } else {
        Isa::store_low_bytes(bytes, integers);
        excess += integers * Isa::kInt8WeightOffset;
      }
    });
    const std::uint32_t start = -V::sum_words(excess);
    __builtin_memcpy(&out->lanes[1], &start, sizeof start);
  }
};

}  // namespace kvfork::kernels
