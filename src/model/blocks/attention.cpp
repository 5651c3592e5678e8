#include "model/blocks/attention.h"

#include <algorithm>
#include <cmath>

namespace kvfork {

AttentionBlock::AttentionBlock(const Dimensions& dimensions)
    : shape{dimensions.kv_heads, dimensions.head_dim},
      attention{.heads = dimensions.heads,
                .scale = static_cast<float>(1 / std::sqrt(dimensions.head_dim))} {}

void AttentionBlock::declare(Needs& needs) {
  attention.layer = needs.state.layers.size();
  needs.state.layers.push_back(shape);
  if (shape != needs.state.layers.front()) needs.features.insert(Feature::kMixedLayers);
  if (attention.frequencies && 2 * attention.frequencies->size() < shape.head_dim) {
    needs.features.insert(Feature::kPartialRope);
  }
  needs.sliding_window = std::max(needs.sliding_window, attention.window);
  needs.work_per_token += qkv.work() + out.work();
  needs.work_per_position += static_cast<double>(2 * attention.heads * shape.head_dim);
}

void AttentionBlock::run(const Pass& pass) const {
  attend(pass);
  add_to_residual(pass);
}

void AttentionBlock::attend(const Pass& pass) const {
  pass.backend.project(pass.residual, norm.get(), *qkv.matrix, pass.wide);
  pass.backend.attend(pass.wide, attention, pass.attended);
}

void AttentionBlock::add_to_residual(const Pass& pass) const {
  pass.backend.project(pass.attended, nullptr, *out.matrix, pass.residual);
}

}  // namespace kvfork
