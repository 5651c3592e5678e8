#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "model/loader.h"

namespace kvfork {

struct Rope {
  // Radians per position, one for each pair that rotates. Null if none does.
  std::shared_ptr<const std::vector<float>> frequencies;
  float scale = 1;  // Of the cosines and sines.
};

// Where a family's configs have RoPE's settings.
struct RopeKeys {
  // These two count where RoPE's own section lacks them.
  const char* theta = "rope_theta";
  // The share of each head that rotates. Null for a family that rotates whole heads.
  const char* share = nullptr;
  double default_share = 1;
  double default_theta = 10'000;
  // In a family that has a RoPE for each, "full_attention" or "sliding_attention".
  const char* layer_type = nullptr;
  bool yarn_means_longrope = false;
};

// From either spelling of the config. No table depends on the length of a text, or a cached key
// could not serve a longer one: LongRoPE's is chosen by the context that the loader was asked for,
// and a dynamic RoPE is plain within the model's context.
Rope read_rope(Loader& loader, std::size_t head_dim, const RopeKeys& keys = {});

}  // namespace kvfork
