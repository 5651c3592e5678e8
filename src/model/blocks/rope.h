#pragma once

#include <cstddef>
#include <vector>

#include "model/loader.h"

namespace kvfork {

// RoPE's radians per position, [head_dim / 2], from either spelling of the config. Types that
// depend on the length of the text are refused: a cached key could not serve a longer one.
std::vector<float> rope_frequencies(Loader& loader, std::size_t head_dim);

}  // namespace kvfork
