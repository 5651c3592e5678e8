#pragma once

#include <cmath>
#include <cstddef>
#include <string>

#include "base/text.h"
#include "model/block.h"
#include "model/loader.h"

namespace kvfork {

// A recurrence with its sizes, which a dry run knows too.
struct RecurrentHeads : Recurrence {
  struct Keys {
    const char* heads;
    const char* key_heads;
    const char* key_dim;
    const char* value_dim;
  };

  RecurrentHeads(Loader& loader, const std::string& module, const Keys& names)
      : shape{loader.size(names.heads, kMaxSize), loader.size(names.key_dim, kMaxSize),
              loader.size(names.value_dim, kMaxSize)} {
    key_heads = loader.size(names.key_heads, kMaxSize);
    if (shape.heads % key_heads != 0) {
      loader.refuse(
          concat(names.heads, " ", shape.heads, " with ", names.key_heads, " ", key_heads),
          "a whole number of the first for each of the second");
    }
    step_bias = loader.floats(module + ".dt_bias", {shape.heads});
    decay_rates = loader.floats(module + ".A_log", {shape.heads});
    for (float& rate : decay_rates) rate = static_cast<float>(std::exp(double{rate}));
  }

  std::size_t key_width() const { return key_heads * shape.rows; }
  std::size_t value_width() const { return shape.heads * shape.columns; }

  // Gives it a part of the recurrent state.
  void declare(Needs& needs) {
    part = needs.state.recurrent.size();
    needs.state.recurrent.push_back(shape);
    needs.work_per_token += static_cast<double>(4 * shape.floats());
  }

  static constexpr std::size_t kMaxSize = 1024;  // Of the heads, and of each side of one's state.
  StatePart shape;
};

}  // namespace kvfork
