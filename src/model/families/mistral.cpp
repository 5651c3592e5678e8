// Mistral: Llama in which every layer sees a sliding window.
#include <utility>

#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_mistral(Loader& loader) {
  LlamaParts parts(loader, R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
      "sliding_window": 4096})");
  const Rope rope = parts.rope();
  return parts.stack([&](Transformer& model, std::size_t layer) {
    AttentionBlock block = parts.attention(layer, rope, /*qkv_bias=*/false, /*out_bias=*/false);
    block.attention.window = parts.window(parts.slides(layer, /*by_default=*/true));
    model.add(std::move(block));
    model.add(parts.mlp(layer, /*bias=*/false));
  });
}

}  // namespace kvfork
