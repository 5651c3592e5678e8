// Llama 2 and 3, and the many models that share their shape, such as SmolLM2.
#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_llama(Loader& loader) {
  LlamaParts parts(loader, R"({"max_position_embeddings": 2048})");
  const Rope rope = parts.rope();
  const bool attention_bias = loader.config().flag("attention_bias", false);
  const bool mlp_bias = loader.config().flag("mlp_bias", false);
  return parts.stack([&](Transformer& model, std::size_t layer) {
    model.add(parts.attention(layer, rope, attention_bias, attention_bias));
    model.add(parts.mlp(layer, mlp_bias));
  });
}

}  // namespace kvfork
