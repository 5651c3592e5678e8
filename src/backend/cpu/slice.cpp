#include "backend/cpu/slice.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace kvfork::cpu {
namespace {

using kernels::kLanes;
using kernels::panel_index;

// Calls move(size, offset in the slice, offset in the vector) for each piece of a key, and then of
// a value. The sizes are types, so that each move compiles to one load and one store.
template <Element kElement, typename MoveKey, typename MoveValue>
void for_pieces(std::size_t head_dim, std::size_t slot, MoveKey move_key, MoveValue move_value) {
  constexpr std::size_t kSize = size_of(kElement);
  const std::size_t column = panel_index(kElement, head_dim, 0, slot) * kSize;
  for (std::size_t word = 0; word < head_dim * kSize / 4; ++word) {
    move_key(std::integral_constant<std::size_t, 4>(), column + word * kLanes * 4, word * 4);
  }

  const std::size_t values = kernels::slice_key_bytes(kElement, head_dim);
  for (std::size_t first = 0; first < head_dim; first += kLanes) {
    const std::size_t line = values + panel_index(kElement, kPageTokens, slot, first) * kSize;
    for (std::size_t lane = 0; lane < std::min(kLanes, head_dim - first); ++lane) {
      move_value(std::integral_constant<std::size_t, kSize>(), line + lane * 4,
                 (first + lane) * kSize);
    }
  }
}

template <typename MoveKey, typename MoveValue>
void for_pieces(Element element, std::size_t head_dim, std::size_t slot, MoveKey move_key,
                MoveValue move_value) {
  if (element == Element::kFloat32) {
    for_pieces<Element::kFloat32>(head_dim, slot, move_key, move_value);
  } else {
    for_pieces<Element::kBFloat16>(head_dim, slot, move_key, move_value);
  }
}

}  // namespace

void SliceLayout::put(std::byte* slice, std::size_t slot, const std::byte* key,
                      const std::byte* value) const {
  const auto from = [slice](const std::byte* vector) {
    return [=](auto size, std::size_t in_slice, std::size_t in_vector) {
      std::memcpy(slice + in_slice, vector + in_vector, size);
    };
  };
  for_pieces(element_, head_dim_, slot, from(key), from(value));
}

void SliceLayout::get(const std::byte* slice, std::size_t slot, std::byte* key,
                      std::byte* value) const {
  const auto to = [slice](std::byte* vector) {
    return [=](auto size, std::size_t in_slice, std::size_t in_vector) {
      std::memcpy(vector + in_vector, slice + in_slice, size);
    };
  };
  for_pieces(element_, head_dim_, slot, to(key), to(value));
}

}  // namespace kvfork::cpu
