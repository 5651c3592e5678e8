// Mistral: Llama in which every layer sees a sliding window.
#include <utility>

#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_mistral(Loader& loader) {
  LlamaParts parts(loader, {.context_length = 131'072, .kv_heads = 8});
  return parts.stack([&](Transformer& model, std::size_t layer) {
    AttentionBlock block = parts.attention(layer, /*qkv_bias=*/false, /*out_bias=*/false);
    block.attention.window = parts.window(layer, /*slides=*/true);
    model.add(std::move(block));
    model.add(parts.mlp(layer, /*bias=*/false));
  });
}

}  // namespace kvfork
