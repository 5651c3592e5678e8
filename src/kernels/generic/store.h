// Writes a token's key and value into a slice, in the layout that attention multiplies.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/generic/simd.h"
#include "kernels/layout.h"

namespace kvfork::kernels {

template <typename Isa, typename Arithmetic>
void store_token(const float* key, const float* value, std::size_t head_dim, std::byte* slice,
                 std::size_t slot) {
  using V = Simd<Isa>;
  constexpr std::size_t kWordElements = Arithmetic::kIsNarrow ? 2 : 1;
  constexpr std::size_t kValuePanelLines = kPageTokens / kWordElements;
  Line* const lines = reinterpret_cast<Line*>(slice);
  const std::size_t key_words = head_dim / kWordElements;

  // The key is a column: one word in each line of its panel.
  alignas(Line) std::uint16_t narrow[kMaxHeadDim];
  const void* words = key;
  if constexpr (Arithmetic::kIsNarrow) {
    for (std::size_t dim = 0; dim < head_dim; dim += V::kWidth) {
      const auto rounded = V::bits(V::round_to_bfloat16(V::load(key, dim, head_dim))) >> 16;
      const auto halves = __builtin_convertvector(rounded, typename Isa::Halves);
      __builtin_memcpy(narrow + dim, &halves, sizeof halves);
    }
    words = narrow;
  }
  Line* const panel = lines + slot / kLanes * key_words;
#pragma GCC unroll 8
  for (std::size_t word = 0; word < key_words; ++word) {
    __builtin_memcpy(&panel[word].lanes[slot % kLanes],
                     static_cast<const std::byte*>(words) + 4 * word, 4);
  }

  // The value is a row: one line in each panel, which in bfloat16 it shares with a neighbour.
  Line* const row = lines + kPageTokens / kLanes * key_words + slot / kWordElements;
  for (std::size_t dim = 0; dim < head_dim; dim += V::kWidth) {
    float* const to = row[dim / kLanes * kValuePanelLines].lanes + dim % kLanes;
    auto x = V::load(value, dim, head_dim);
    if constexpr (Arithmetic::kIsNarrow) {
      const auto own = V::bits(V::round_to_bfloat16(x));
      const auto pairs = V::bits(V::load(to));
      x = V::from_bits(slot % 2 == 0 ? (pairs & 0xFFFF0000U) | own >> 16 : (pairs & 0xFFFFU) | own);
    }
    V::store(to, x);
  }
}

}  // namespace kvfork::kernels
