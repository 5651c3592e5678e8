// Gemma 2: every other layer slides, and scores and logits are capped.
#include <cmath>
#include <utility>

#include "model/families/families.h"
#include "model/families/gemma_parts.h"

namespace kvfork {

Transformer build_gemma2(Loader& loader) {
  LlamaParts parts = gemma_parts(loader, R"({"vocab_size": 256000, "num_hidden_layers": 26,
      "max_position_embeddings": 8192, "sliding_window": 4096, "attn_logit_softcapping": 50,
      "final_logit_softcapping": 30})",
                                 /*norm_offset=*/1);
  const Rope rope = parts.rope();
  const bool bias = loader.config().flag("attention_bias", false);
  const auto add_layer = [&](Transformer& model, std::size_t layer) {
    AttentionBlock block = parts.attention(layer, rope, bias, bias);
    block.attention.scale = 1 / std::sqrt(loader.multiplier("query_pre_attn_scalar"));
    block.attention.cap = loader.cap("attn_logit_softcapping");
    block.attention.window = parts.window(parts.slides(layer, layer % 2 == 0));
    model.add(std::move(block));
    model.add(parts.mlp(layer, /*bias=*/false));
  };
  return parts.stack(add_layer, gemma_scales(loader, parts));
}

}  // namespace kvfork
