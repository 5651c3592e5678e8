// OLMo 2 and 3: each branch's norm follows it, and one norm spans all the query heads, and another
// all the key heads. In OLMo 3, three layers in four slide.
#include <utility>

#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {
namespace {

LlamaParts olmo_parts(Loader& loader) {
  return {loader,
          R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "sliding_window": 4096})",
          {.attention_norm = nullptr,
           .norm_after_attention = "post_attention_layernorm",
           .mlp_norm = nullptr,
           .norm_after_mlp = "post_feedforward_layernorm"}};
}

AttentionBlock olmo_attention(const Loader& loader, LlamaParts& parts, std::size_t layer,
                              const Rope& rope) {
  const bool bias = loader.config().flag("attention_bias", false);
  AttentionBlock block = parts.attention(layer, rope, bias, bias);
  const std::size_t queries = block.query_width();
  const std::size_t keys = block.shape.width();
  block.column_norms.push_back({0, queries, parts.norm(layer, "self_attn.q_norm", queries)});
  block.column_norms.push_back({queries, keys, parts.norm(layer, "self_attn.k_norm", keys)});
  return block;
}

}  // namespace

Transformer build_olmo2(Loader& loader) {
  LlamaParts parts = olmo_parts(loader);
  const Rope rope = parts.rope();
  return parts.stack([&](Transformer& model, std::size_t layer) {
    model.add(olmo_attention(loader, parts, layer, rope));
    model.add(parts.mlp(layer, /*bias=*/false));
  });
}

Transformer build_olmo3(Loader& loader) {
  LlamaParts parts = olmo_parts(loader);
  const Rope full = parts.rope({.default_theta = 5e5, .layer_type = "full_attention"});
  // In transformers, no theta outside their own section reaches the sliding layers.
  const Rope local =
      parts.rope({.theta = "", .default_theta = 5e5, .layer_type = "sliding_attention"});
  return parts.stack([&](Transformer& model, std::size_t layer) {
    const bool slides = parts.slides(layer, (layer + 1) % 4 != 0);
    AttentionBlock block = olmo_attention(loader, parts, layer, slides ? local : full);
    block.attention.window = parts.window(slides);
    model.add(std::move(block));
    model.add(parts.mlp(layer, /*bias=*/false));
  });
}

}  // namespace kvfork
