// SmolLM3: Llama in which some layers have no RoPE.
#include <cstdint>
#include <utility>
#include <vector>

#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_smollm3(Loader& loader) {
  LlamaParts parts(loader, R"({"max_position_embeddings": 32768, "num_key_value_heads": 4,
      "rope_theta": 2e6, "tie_word_embeddings": true})");
  const Config& config = loader.config();
  const Rope rope = parts.rope();
  const bool bias = config.flag("attention_bias", false);
  const std::vector<std::int64_t> rotating = config.integers("no_rope_layers");  // 1 is RoPE.
  if (!rotating.empty() && rotating.size() < parts.dimensions.layers) {
    loader.refuse("these no_rope_layers", "one number for each layer");
  }
  return parts.stack([&](Transformer& model, std::size_t layer) {
    const bool rotates = rotating.empty()
                             ? (layer + 1) % config.size("no_rope_layer_interval", 4) != 0
                             : rotating[layer] != 0;
    loader.settings().note("rotates", rotates ? 1 : 0);
    AttentionBlock block = parts.attention(layer, rotates ? rope : Rope(), bias, bias);
    block.attention.window =
        parts.window(parts.slides(layer, !rotates && config.flag("use_sliding_window", false)));
    model.add(std::move(block));
    model.add(parts.mlp(layer, config.flag("mlp_bias", false)));
  });
}

}  // namespace kvfork
