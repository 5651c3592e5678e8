// Gemma 3: five layers in six slide, with a RoPE of their own, and each query and key head has a
// norm.
#include <cmath>
#include <utility>

#include "model/families/families.h"
#include "model/families/gemma_parts.h"

namespace kvfork {

Transformer build_gemma3(Loader& loader) {
  LlamaParts parts = gemma_parts(loader, R"({"vocab_size": 262208, "num_hidden_layers": 26,
      "max_position_embeddings": 131072, "sliding_window": 4096})",
                                 /*norm_offset=*/1);
  const Rope full = parts.rope({.default_theta = 1e6, .layer_type = "full_attention"});
  const Rope local =
      parts.rope({.theta = "rope_local_base_freq", .layer_type = "sliding_attention"});
  const bool bias = loader.config().flag("attention_bias", false);
  const std::size_t period = loader.config().size("sliding_window_pattern", 6);
  const auto add_layer = [&](Transformer& model, std::size_t layer) {
    const bool slides = parts.slides(layer, (layer + 1) % period != 0);
    AttentionBlock block = parts.attention(layer, slides ? local : full, bias, bias);
    parts.norm_heads(block, layer);
    block.attention.scale = 1 / std::sqrt(loader.multiplier("query_pre_attn_scalar"));
    block.attention.window = parts.window(slides);
    model.add(std::move(block));
    model.add(parts.mlp(layer, /*bias=*/false));
  };
  return parts.stack(add_layer, gemma_scales(loader, parts));
}

}  // namespace kvfork
