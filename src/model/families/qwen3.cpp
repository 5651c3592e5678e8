// Qwen3: Llama with an RMS norm on each query and key head, before RoPE.
#include <utility>

#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_qwen3(Loader& loader) {
  LlamaParts parts(loader, R"({"max_position_embeddings": 32768, "num_key_value_heads": 32,
      "head_dim": 128, "sliding_window": 4096})");
  const Rope rope = parts.rope();
  const bool bias = loader.config().flag("attention_bias", false);
  return parts.stack([&](Transformer& model, std::size_t layer) {
    AttentionBlock block = parts.attention(layer, rope, bias, bias);
    parts.norm_heads(block, layer);
    block.attention.window = parts.qwen_window(layer);
    model.add(std::move(block));
    model.add(parts.mlp(layer, /*bias=*/false));
  });
}

}  // namespace kvfork
