#include "tensor/token_states.h"

#include <algorithm>

#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {

std::size_t StateShape::key_bytes() const {
  std::size_t width = 0;
  for (const LayerShape& layer : layers) width += layer.width();
  return width * size_of(element);
}

std::size_t StateShape::snapshot_floats() const {
  std::size_t floats = 0;
  for (const StatePart& part : recurrent) floats += part.floats();
  return floats;
}

bool StateShape::is_uniform() const {
  return recurrent.empty() &&
         std::ranges::all_of(layers, [&](const LayerShape& layer) { return layer == layers[0]; });
}

LayerShape StateShape::common_layer() const {
  if (!is_uniform()) {
    throw InputError(concat(
        recurrent.empty() ? "This model's keys differ in shape from layer to layer"
                          : "This model is a hybrid: it has a recurrent state beside its keys",
        ", so arrays of keys and values cannot stand for a prefix. Make the prefix from its text, "
        "and keep it with save."));
  }
  return layers.empty() ? LayerShape() : layers.front();
}

}  // namespace kvfork
