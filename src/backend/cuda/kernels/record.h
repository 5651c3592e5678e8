#pragma once

#include <cstddef>

#include "base/arithmetic.h"
#include "tensor/element.h"

namespace kvfork::cuda {

// A record is what the cache keeps of one token: for each layer its keys and then its values, head
// by head; and then its hidden state. A page is kPageTokens records. Every vector starts at a
// multiple of 16 bytes, and keys and values are padded with zeros.
struct LayerLayout {
  std::size_t kv_heads = 0;
  std::size_t head_dim = 0;
  Element element = Element::kFloat32;
  std::size_t offset = 0;  // Within a record.

  constexpr std::size_t padded_dim() const { return round_up(head_dim, 8); }
  constexpr std::size_t vector_bytes() const { return padded_dim() * size_of(element); }
  constexpr std::size_t layer_bytes() const { return 2 * kv_heads * vector_bytes(); }
  // Within a layer.
  constexpr std::size_t key_offset(std::size_t head) const { return head * vector_bytes(); }
  constexpr std::size_t value_offset(std::size_t head) const { return key_offset(kv_heads + head); }
};

}  // namespace kvfork::cuda
