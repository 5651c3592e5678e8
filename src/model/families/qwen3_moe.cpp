// Qwen3 with experts in place of some or all of its MLPs.
#include <algorithm>
#include <utility>

#include "model/blocks/experts.h"
#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_qwen3_moe(Loader& loader) {
  LlamaParts parts(loader, R"({"max_position_embeddings": 32768, "num_key_value_heads": 4,
      "intermediate_size": 6144, "sliding_window": 4096, "moe_intermediate_size": 768,
      "num_experts": 128, "num_experts_per_tok": 8})");
  const Config& config = loader.config();
  const std::size_t width = parts.dimensions.hidden_size;
  const Rope rope = parts.rope();
  const bool bias = config.flag("attention_bias", false);
  loader.use_alias("num_experts", "num_local_experts");
  return parts.stack([&](Transformer& model, std::size_t layer) {
    AttentionBlock block = parts.attention(layer, rope, bias, bias);
    parts.norm_heads(block, layer);
    block.attention.window = parts.window(config.flag("use_sliding_window", false));
    model.add(std::move(block));

    if (config.number(loader.spelling("num_experts")) == 0 ||
        (layer + 1) % config.size("decoder_sparse_step", 1) != 0 ||
        std::ranges::count(config.integers("mlp_only_layers"), static_cast<std::int64_t>(layer)) >
            0) {
      return model.add(parts.mlp(layer, /*bias=*/false));
    }
    ExpertsBlock sparse(loader, parts.dimensions, "num_experts", "num_experts_per_tok");
    sparse.norm = parts.norm(layer, parts.layout.mlp_norm);
    sparse.router = loader.router({parts.path(layer, "mlp.gate"), sparse.count}, width);
    sparse.experts.routing.renormalises = loader.flag("norm_topk_prob");
    sparse.load(loader, parts.path(layer, "mlp.experts"), width,
                config.size("moe_intermediate_size"), Output::kSwiGlu);
    model.add(std::move(sparse));
  });
}

}  // namespace kvfork
