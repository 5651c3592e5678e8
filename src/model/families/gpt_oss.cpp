// gpt-oss: experts with biases and a clamped gate, attention sinks, and every other layer sliding.
#include <string>
#include <utility>

#include "model/blocks/experts.h"
#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {

Transformer build_gpt_oss(Loader& loader) {
  LlamaParts parts(loader, R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
      "head_dim": 64, "sliding_window": 128, "rms_norm_eps": 1e-5, "rope_theta": 150000,
      "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                          "original_max_position_embeddings": 4096},
      "num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_limit": 7})",
                   {.activation_key = nullptr});
  const Config& config = loader.config();
  if (config.number("swiglu_alpha", 1.702) != 1.702) loader.refuse("that swiglu_alpha", "1.702");
  loader.use_alias("num_local_experts", "num_experts");
  loader.need(Feature::kSinks);
  const Dimensions& d = parts.dimensions;
  const Rope rope = parts.rope();
  const bool bias = config.flag("attention_bias", true);
  return parts.stack([&](Transformer& model, std::size_t layer) {
    AttentionBlock block = parts.attention(layer, rope, bias, bias);
    block.attention.sinks = loader.floats(parts.path(layer, "self_attn.sinks"), {d.heads});
    block.attention.window = parts.window(parts.slides(layer, layer % 2 == 0));
    model.add(std::move(block));

    const std::string at = parts.path(layer, "mlp.");
    ExpertsBlock sparse(loader, d, "num_local_experts", "num_experts_per_tok");
    sparse.norm = parts.norm(layer, parts.layout.mlp_norm);
    sparse.router = loader.router({at + "router", sparse.count, true}, d.hidden_size);
    sparse.experts.up = loader.stacked({at + "experts.gate_up_proj", 2 * d.mlp_size, true},
                                       sparse.count, d.hidden_size,
                                       {.transposed = true,
                                        .output = Output::kClampedSwiGlu,
                                        .limit = loader.multiplier("swiglu_limit"),
                                        .alternates = true});
    sparse.experts.down = loader.stacked({at + "experts.down_proj", d.hidden_size, true},
                                         sparse.count, d.mlp_size, {.transposed = true});
    sparse.expert_work = static_cast<double>(3 * d.hidden_size * d.mlp_size);
    model.add(std::move(sparse));
  });
}

}  // namespace kvfork
