// Qwen2 and 2.5: Llama with biases on the queries, keys and values, which no config key mentions.
#include <utility>

#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_qwen2(Loader& loader) {
  LlamaParts parts(loader, R"({"max_position_embeddings": 32768, "num_key_value_heads": 32,
      "sliding_window": 4096})");
  const Rope rope = parts.rope();
  return parts.stack([&](Transformer& model, std::size_t layer) {
    AttentionBlock block = parts.attention(layer, rope, /*qkv_bias=*/true, /*out_bias=*/false);
    block.attention.window = parts.qwen_window(layer);
    model.add(std::move(block));
    model.add(parts.mlp(layer, /*bias=*/false));
  });
}

}  // namespace kvfork
