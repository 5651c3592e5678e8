#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "model/loader.h"

namespace kvfork {

// Where a family's configs have RoPE's settings when their own section lacks them.
struct RopeKeys {
  const char* theta = "rope_theta";
  // The share of each head that rotates. Null for a family that rotates whole heads.
  const char* share = nullptr;
  double default_share = 1;
};

// RoPE's radians per position, one for each pair that rotates, from either spelling of the config.
// Types that depend on the length of the text are refused: a cached key could not serve a longer
// one.
std::shared_ptr<const std::vector<float>> read_rope(Loader& loader, std::size_t head_dim,
                                                    const RopeKeys& keys = {});

}  // namespace kvfork
