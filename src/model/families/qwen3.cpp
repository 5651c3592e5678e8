// Qwen3: Llama with an RMS norm on each query and key head, before RoPE.
#include <utility>

#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_qwen3(Loader& loader) {
  LlamaParts parts(loader, {.context_length = 32'768, .kv_heads = 32, .head_dim = 128});
  const bool bias = loader.config().flag("attention_bias", false);
  return parts.stack([&](Transformer& model, std::size_t layer) {
    AttentionBlock block = parts.attention(layer, bias, bias);
    block.attention.query_norm = parts.head_norm(layer, "q_norm");
    block.attention.key_norm = parts.head_norm(layer, "k_norm");
    block.attention.window = parts.qwen_window(layer);
    model.add(std::move(block));
    model.add(parts.mlp(layer, /*bias=*/false));
  });
}

}  // namespace kvfork
