#include "model/blocks/attention.h"

#include <algorithm>
#include <cmath>

#include "model/blocks/branch.h"

namespace kvfork {

AttentionBlock::AttentionBlock(const Dimensions& dimensions)
    : shape{dimensions.kv_heads, dimensions.head_dim},
      attention{.heads = dimensions.heads,
                .scale = static_cast<float>(1 / std::sqrt(dimensions.head_dim))} {}

void AttentionBlock::rotate_by(const Rope& rope) {
  attention.frequencies = rope.frequencies;
  attention.rope_scale = rope.scale;
}

void AttentionBlock::declare(Needs& needs) {
  if (!attention.shares_keys) {
    attention.layer = needs.state.layers.size();
    needs.state.layers.push_back(shape);
  }
  const auto need_if = [&](bool is_used, Feature feature) {
    if (is_used) needs.features.insert(feature);
  };
  need_if(shape != needs.state.layers.front(), Feature::kMixedLayers);
  need_if(shape.head_dim > kCommonHeadDim, Feature::kWideHeads);
  need_if(attention.frequencies && 2 * attention.frequencies->size() < shape.head_dim,
          Feature::kPartialRope);
  need_if(attention.rope_scale != 1, Feature::kScaledRope);
  need_if(attention.cap > 0, Feature::kCaps);
  need_if(!column_norms.empty() || is_gated || lasting, Feature::kRowOperations);
  needs.sliding_window = std::max(needs.sliding_window, attention.window);
  needs.work_per_token += qkv.work() + out.work();
  needs.work_per_position += static_cast<double>(2 * query_width());
}

void AttentionBlock::run(const Pass& pass) const {
  attend(pass);
  add_to_residual(pass);
}

void AttentionBlock::attend(const Pass& pass) const {
  Activations& heads = lasting ? *pass.lasting[*lasting] : pass.wide;
  pass.backend.project(pass.residual, norm.get(), *qkv.matrix,
                       attention.shares_keys ? pass.wide : heads);
  if (attention.shares_keys) {
    pass.extensions().combine(Combination::kCopy, {heads, 0, query_width()}, {pass.wide}, 1);
  }
  for (const ColumnNorm& each : column_norms) {
    pass.extensions().normalise({heads, each.first, each.count}, *each.norm, /*group=*/0);
  }
  pass.backend.attend(heads, attention, pass.attended);
  if (!is_gated) return;
  const Columns gates = {heads, query_width() + 2 * shape.width(), query_width()};
  pass.extensions().combine(Combination::kSigmoidGate, {pass.attended}, gates, 1);
}

void AttentionBlock::add_to_residual(const Pass& pass) const {
  add_branch(pass, pass.attended, out, out_norm.get(), pass.branch, pass.residual);
}

}  // namespace kvfork
