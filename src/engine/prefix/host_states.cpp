#include "engine/prefix/host_states.h"

#include <algorithm>
#include <memory>

#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

// Calls visit(layer, head, token, the vector's offset in TokenStates::keys and ::values).
template <typename Visit>
void for_vectors(const StateShape& shape, std::size_t tokens, const Visit& visit) {
  const LayerShape common = shape.common_layer();
  std::size_t offset = 0;
  for (std::size_t token = 0; token < tokens; ++token) {
    for (std::size_t layer = 0; layer < shape.layers.size(); ++layer) {
      for (std::size_t head = 0; head < common.kv_heads; ++head) {
        visit(layer, head, token, offset);
        offset += common.head_dim * size_of(shape.element);
      }
    }
  }
}

void check_sizes(std::span<const LayerKeysValues> layers, std::size_t length,
                 const StateShape& shape) {
  if (length == 0) throw InputError("The cache is empty. Give at least one position.");
  const LayerShape common = shape.common_layer();
  const std::size_t size = common.kv_heads * length * common.head_dim;
  const auto fits = [&](const LayerKeysValues& layer) {
    return layer.keys.size() == size && layer.values.size() == size;
  };
  if (layers.size() == shape.layers.size() && std::ranges::all_of(layers, fits)) return;
  throw PrefixError(
      PrefixError::Kind::kMismatch,
      concat("The cache has ", layers.size(), " layers of ",
             layers.empty() ? 0 : layers.front().keys.size(), " numbers, but this model needs ",
             shape.layers.size(), " layers of [", common.kv_heads, ", ", length, ", ",
             common.head_dim, "]. Make it with the same model."));
}

}  // namespace

void check_embeddings(std::span<const float> embeddings, std::size_t width) {
  if (embeddings.empty() || embeddings.size() % width != 0) {
    throw InputError(concat("The embeddings have ", embeddings.size(),
                            " numbers. Give one or more vectors of the model's width, ", width,
                            "."));
  }
  for (std::size_t row = 0; row < embeddings.size() / width; ++row) {
    if (!all_finite(&embeddings[row * width], Element::kFloat32, width)) {
      throw InputError(concat("Embedding ", row, " holds a NaN or an infinity. Give finite ones."));
    }
  }
}

StateSource host_states(std::span<const LayerKeysValues> layers, std::size_t length,
                        const StateShape& shape) {
  check_sizes(layers, length, shape);
  const LayerShape common = shape.common_layer();
  const auto all = std::make_shared<TokenStates>();
  all->keys.resize(length * shape.key_bytes());
  all->values.resize(length * shape.key_bytes());
  for_vectors(shape, length, [&](auto layer, auto head, auto token, auto offset) {
    const auto take = [&](std::span<const float> from, std::byte* to, const char* what) {
      convert(&from[(head * length + token) * common.head_dim], Element::kFloat32, to,
              shape.element, common.head_dim);
      if (all_finite(to, shape.element, common.head_dim)) return;
      throw InputError(concat("The ", what, " of position ", token, " in layer ", layer, ", head ",
                              head, " is not finite. Compute the cache again, in float32."));
    };
    take(layers[layer].keys, &all->keys[offset], "key");
    take(layers[layer].values, &all->values[offset], "value");
  });

  return [all, shape](std::size_t first, std::size_t count, TokenStates& out) {
    out.resize(shape, count);
    std::copy_n(&all->keys[first * shape.key_bytes()], out.keys.size(), out.keys.data());
    std::copy_n(&all->values[first * shape.key_bytes()], out.values.size(), out.values.data());
    std::ranges::fill(out.hidden, 0.0F);
    return true;
  };
}

void spread_keys_values(const TokenStates& states, const StateShape& shape, std::size_t first,
                        std::size_t length, std::span<float> out) {
  const LayerShape common = shape.common_layer();
  for_vectors(shape, states.tokens, [&](auto layer, auto head, auto token, auto offset) {
    const auto give = [&](const std::byte* from, std::size_t half) {
      const std::size_t row =
          ((2 * layer + half) * common.kv_heads + head) * length + first + token;
      convert(from, shape.element, &out[row * common.head_dim], Element::kFloat32, common.head_dim);
    };
    give(&states.keys[offset], 0);
    give(&states.values[offset], 1);
  });
}

}  // namespace kvfork
