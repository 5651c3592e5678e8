// LFM2: most layers have a short gated convolution in place of attention.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/arithmetic.h"
#include "model/blocks/convolution.h"
#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {
namespace {

std::size_t lfm2_mlp_size(const Config& config) {
  const std::size_t stated = config.size("block_ff_dim", config.size("intermediate_size"));
  if (!config.flag("block_auto_adjust_ff_dim", true)) return stated;
  const std::size_t size = 2 * stated / 3;
  if (!config.has("block_ffn_dim_multiplier")) return size;
  const double scaled = config.number_in("block_ffn_dim_multiplier", {0, 1000}) * size;
  return round_up(static_cast<std::size_t>(scaled), config.size("block_multiple_of", 256));
}

}  // namespace

Transformer build_lfm2(Loader& loader) {
  const bool is_tied = loader.config().flag("tie_embedding", true);
  loader.use_defaults(is_tied ? R"({"tie_word_embeddings": true})" : "{}");
  LlamaParts parts(loader, R"({"max_position_embeddings": 128000, "num_key_value_heads": 8,
      "intermediate_size": 12288, "norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3,
      "block_ffn_dim_multiplier": 1})",
                   {.epsilon_key = "norm_eps",
                    .activation_key = nullptr,
                    .final_norm = "model.embedding_norm",
                    .attention_norm = "operator_norm",
                    .attention_out = "self_attn.out_proj",
                    .mlp_norm = "ffn_norm",
                    .up = {"feed_forward.w1", "feed_forward.w3"},
                    .down = "feed_forward.w2"});
  const Config& config = loader.config();
  parts.dimensions.mlp_size = lfm2_mlp_size(config);
  const Rope rope = parts.rope();
  return parts.stack([&](Transformer& model, std::size_t layer) {
    const bool is_listed =
        !config.has("full_attn_idxs") ||
        std::ranges::count(config.integers("full_attn_idxs"), static_cast<std::int64_t>(layer)) > 0;
    if (parts.is_of_type(layer, "conv", !is_listed)) {
      GatedConvolutionBlock block(loader, parts.path(layer, "conv"), parts.dimensions.hidden_size);
      block.norm = parts.norm(layer, parts.layout.attention_norm);
      model.add(std::move(block));
    } else {
      AttentionBlock block = parts.attention(layer, rope, /*qkv_bias=*/false, /*out_bias=*/false);
      parts.norm_heads(block, layer, "self_attn.q_layernorm", "self_attn.k_layernorm");
      model.add(std::move(block));
    }
    model.add(parts.mlp(layer, /*bias=*/false));
  });
}

}  // namespace kvfork
