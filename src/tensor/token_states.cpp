#include "tensor/token_states.h"

#include <algorithm>

#include "kvfork/error.h"

namespace kvfork {

std::size_t StateShape::key_bytes() const {
  std::size_t width = 0;
  for (const LayerShape& layer : layers) width += layer.width();
  return width * size_of(element);
}

bool StateShape::is_uniform() const {
  return std::ranges::all_of(layers, [&](const LayerShape& layer) { return layer == layers[0]; });
}

LayerShape StateShape::common_layer() const {
  if (!is_uniform()) {
    throw InputError(
        "This model's keys differ in shape from layer to layer, and prefix files and arrays have "
        "one shape for all. Make the prefix from its text.");
  }
  return layers.empty() ? LayerShape() : layers.front();
}

}  // namespace kvfork
