#include "warp.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace kvfork::stand_in {
namespace {

constexpr int kRows = 16;
constexpr int kColumns = 8;
constexpr int kDepth = 16;
constexpr int kTermsAtOnce = 8;

// The manual's names for a lane's place: its group of four, and its index in that group.
constexpr int group_id(int lane) { return lane >> 2; }
constexpr int id_in_group(int lane) { return lane % 4; }

float element(const std::uint32_t* registers, int i) {
  return std::bit_cast<float>(registers[i / 2] >> 16 * (i % 2) << 16);
}

// Lanes 8m to 8m + 7 name the rows of matrix m.
std::uint32_t loaded(const Warp& warp, int matrix, int row, int column) {
  std::uint16_t value = 0;
  std::memcpy(&value, static_cast<const std::uint16_t*>(warp[8 * matrix + row].row) + column, 2);
  return value;
}

float power_of_two(int exponent) { return std::bit_cast<float>((exponent + 127) << 23); }
int exponent_field(float value) { return std::bit_cast<int>(value) >> 23 & 255; }

float toward_zero(int value) {
  const auto nearest = static_cast<float>(value);
  const bool grew = std::abs(static_cast<int>(nearest)) > std::abs(value);
  return std::bit_cast<float>(std::bit_cast<int>(nearest) - (grew ? 1 : 0));
}

// The manual leaves the rounding open. This is the harsh kind that Ampere cards are known for: the
// products are exact, every term is cut to 25 bits below the largest's exponent, and the sum is cut
// too. Each loop runs over a row's columns, so that the compiler vectorises it.
void accumulate(float (&sums)[kColumns], const float* a, const float (*b)[kColumns]) {
  float terms[kTermsAtOnce + 1][kColumns];
  for (int k = 0; k < kTermsAtOnce; ++k) {
    for (int n = 0; n < kColumns; ++n) terms[k][n] = a[k] * b[k][n];
  }
  std::copy_n(sums, kColumns, terms[kTermsAtOnce]);

  int largest[kColumns] = {};
  float rounded[kColumns] = {};
  for (const auto& term : terms) {
    for (int n = 0; n < kColumns; ++n) {
      largest[n] = std::max(largest[n], exponent_field(term[n]));
      rounded[n] += term[n];
    }
  }

  // The scale may lie outside a float's range, so it is applied in two halves.
  int half[kColumns];
  int rest[kColumns];
  for (int n = 0; n < kColumns; ++n) {
    const int shift = 24 - (largest[n] - 127);
    half[n] = shift >> 1;
    rest[n] = shift - half[n];
  }
  int fixed[kColumns] = {};
  for (const auto& term : terms) {
    for (int n = 0; n < kColumns; ++n) {
      const int keep = largest[n] < 255 ? -1 : 0;
      const auto finite = std::bit_cast<float>(std::bit_cast<int>(term[n]) & keep);
      fixed[n] += static_cast<int>(finite * power_of_two(half[n]) * power_of_two(rest[n]));
    }
  }
  for (int n = 0; n < kColumns; ++n) {
    const float cut = toward_zero(fixed[n]) * power_of_two(-half[n]) * power_of_two(-rest[n]);
    sums[n] = largest[n] < 255 ? cut : rounded[n];
  }
}

}  // namespace

void shuffle_values(Warp& warp) {
  std::uint64_t offered[kWarpSize];
  for (int lane = 0; lane < kWarpSize; ++lane) offered[lane] = warp[lane].value;
  for (Registers& lane : warp) lane.value = offered[lane.source_lane & (kWarpSize - 1)];
}

void load_fragments(Warp& warp) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int row = group_id(lane);
    const int column = 2 * id_in_group(lane);
    for (int m = 0; m < 4; ++m) {
      warp[lane].a[m] = loaded(warp, m, row, column) | loaded(warp, m, row, column + 1) << 16;
    }
  }
}

void load_fragments_transposed(Warp& warp) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int row = 2 * id_in_group(lane);
    const int column = group_id(lane);
    for (int m = 0; m < 4; ++m) {
      warp[lane].a[m] = loaded(warp, m, row, column) | loaded(warp, m, row + 1, column) << 16;
    }
  }
}

void multiply_fragments(Warp& warp) {
  float a[kRows][kDepth];
  float b[kDepth][kColumns];
  float c[kRows][kColumns];
  const auto accumulator = [&c](int lane, int i) -> float& {
    return c[group_id(lane) + (i >= 2 ? 8 : 0)][2 * id_in_group(lane) + (i & 1)];
  };

  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int group = group_id(lane);
    const int pair = 2 * id_in_group(lane);
    for (int i = 0; i < 8; ++i) {
      const bool upper_rows = i < 2 || (i >= 4 && i < 6);
      a[group + (upper_rows ? 0 : 8)][pair + (i & 1) + (i >= 4 ? 8 : 0)] = element(warp[lane].a, i);
    }
    for (int i = 0; i < 4; ++i) {
      b[pair + (i & 1) + (i >= 2 ? 8 : 0)][group] = element(warp[lane].b, i);
      accumulator(lane, i) = warp[lane].c[i];
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int k = 0; k < kDepth; k += kTermsAtOnce) accumulate(c[row], &a[row][k], &b[k]);
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i) warp[lane].c[i] = accumulator(lane, i);
  }
}

}  // namespace kvfork::stand_in
