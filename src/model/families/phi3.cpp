// Phi-3 and 4: Llama with fused modules, and often with LongRoPE.
#include <utility>

#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_phi3(Loader& loader) {
  LlamaParts parts(loader,
                   R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                       "rms_norm_eps": 1e-5})",
                   {.qkv = {"self_attn.qkv_proj"}, .up = {"mlp.gate_up_proj"}});
  const Rope rope = parts.rope({.share = "partial_rotary_factor", .yarn_means_longrope = true});
  return parts.stack([&](Transformer& model, std::size_t layer) {
    AttentionBlock block = parts.attention(layer, rope, /*qkv_bias=*/false, /*out_bias=*/false);
    block.attention.window = parts.window(/*is_sliding=*/true);
    model.add(std::move(block));
    model.add(parts.mlp(layer, /*bias=*/false));
  });
}

}  // namespace kvfork
