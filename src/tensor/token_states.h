// What the cache keeps of each token, in a layout that belongs to no device or code path.
#pragma once

#include <cstddef>
#include <vector>

#include "tensor/element.h"

namespace kvfork {

// One token's keys in one layer. Its values are alike.
struct LayerShape {
  std::size_t kv_heads = 0;
  std::size_t head_dim = 0;

  std::size_t width() const { return kv_heads * head_dim; }

  bool operator==(const LayerShape&) const = default;
};

// One block's share of a recurrent state: [heads][rows][columns] floats.
struct StatePart {
  std::size_t heads = 0;
  std::size_t rows = 0;
  std::size_t columns = 0;

  std::size_t floats() const { return heads * rows * columns; }

  bool operator==(const StatePart&) const = default;
};

struct StateShape {
  StateShape() = default;
  // Of layers that are all alike.
  StateShape(std::size_t layer_count, std::size_t kv_heads, std::size_t head_dim,
             std::size_t hidden, Element keys = Element::kFloat32)
      : layers(layer_count, {kv_heads, head_dim}), hidden_size(hidden), element(keys) {}

  std::vector<LayerShape> layers;  // One for each block that keeps keys and values.
  std::size_t hidden_size = 0;
  Element element = Element::kFloat32;  // Of keys and values. Hidden states are float32.
  // What sums up all the tokens before a position, in a hybrid. A snapshot is each part in turn.
  std::vector<StatePart> recurrent;

  // The size of one token's keys, and of its values.
  std::size_t key_bytes() const;
  std::size_t token_bytes() const { return 2 * key_bytes() + hidden_size * sizeof(float); }
  std::size_t snapshot_floats() const;

  // Whether keys and values of one shape are all that the layers keep.
  bool is_uniform() const;
  // For arrays of keys and values. Throws an InputError unless is_uniform().
  LayerShape common_layer() const;

  bool operator==(const StateShape&) const = default;
};

// The states of a short run of tokens, on their way into or out of the cache.
struct TokenStates {
  std::size_t tokens = 0;
  std::vector<std::byte> keys;    // [tokens][layers][kv_heads, head_dim], after RoPE
  std::vector<std::byte> values;  // [tokens][layers][kv_heads, head_dim]
  std::vector<float> hidden;      // [tokens, hidden_size]

  void resize(const StateShape& shape, std::size_t count) {
    tokens = count;
    keys.resize(count * shape.key_bytes());
    values.resize(keys.size());
    hidden.resize(count * shape.hidden_size);
  }
};

}  // namespace kvfork
