// Qwen3.5: three layers in four have a gated DeltaNet in place of attention, and attention's result
// is gated too. Its MLPs may be experts.
#include <string>
#include <utility>
#include <vector>

#include "model/blocks/delta_net.h"
#include "model/blocks/experts.h"
#include "model/families/families.h"
#include "model/families/llama_parts.h"
#include "model/multimodal.h"

namespace kvfork {
namespace {

AttentionBlock gated_attention(const Config& config, LlamaParts& parts, std::size_t layer,
                               const Rope& rope) {
  const Dimensions& d = parts.dimensions;
  // q_proj has each head's query and then its gate.
  std::vector<std::size_t> queries(d.heads * d.head_dim);
  std::vector<std::size_t> gates(queries.size());
  for (std::size_t i = 0; i < queries.size(); ++i) {
    queries[i] = i + i / d.head_dim * d.head_dim;
    gates[i] = queries[i] + d.head_dim;
  }
  const bool bias = config.flag("attention_bias", false);
  const std::string at = parts.path(layer, "self_attn.");
  AttentionBlock block = parts.attention(layer, rope,
                                         {{at + "q_proj", 2 * queries.size(), bias, queries},
                                          {at + "k_proj", d.kv_heads * d.head_dim, bias},
                                          {at + "v_proj", d.kv_heads * d.head_dim, bias},
                                          {at + "q_proj", 2 * queries.size(), bias, gates}},
                                         bias);
  parts.norm_heads(block, layer);
  block.is_gated = true;
  return block;
}

ExpertsBlock experts_with_one_shared(Loader& loader, LlamaParts& parts, std::size_t layer) {
  const std::size_t width = parts.dimensions.hidden_size;
  ExpertsBlock block(loader, parts.dimensions, "num_experts", "num_experts_per_tok");
  block.shared.emplace(parts.mlp(layer, /*bias=*/false));
  block.norm = std::move(block.shared->norm);
  block.shared_gate = loader.router({parts.path(layer, "mlp.shared_expert_gate"), 1}, width);
  block.router = loader.router({parts.path(layer, "mlp.gate"), block.count}, width);
  block.load(loader, parts.path(layer, "mlp.experts"), width,
             loader.config().size("moe_intermediate_size", 512), Output::kSwiGlu);
  return block;
}

Transformer stack_qwen3_5(Loader& loader, bool has_experts) {
  // Even a checkpoint of the text part alone may have the wrapper's paths.
  unwrap(loader.names());
  loader.names().ignore_module("mtp");  // It only drafts.
  LlamaParts parts(loader, R"({"max_position_embeddings": 32768, "head_dim": 256,
      "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
      "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})",
                   {.norm_offset = 1});
  const Config& config = loader.config();
  if (has_experts) {
    parts.dimensions.mlp_size = config.size("shared_expert_intermediate_size", 512);
    parts.layout.up = {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"};
    parts.layout.down = "mlp.shared_expert.down_proj";
  }
  const Rope rope = parts.rope({.share = "partial_rotary_factor"});
  const std::size_t period = config.size("full_attention_interval", 4);
  return parts.stack([&](Transformer& model, std::size_t layer) {
    if (parts.is_of_type(layer, "linear_attention", (layer + 1) % period != 0)) {
      DeltaNetBlock block(loader, parts.path(layer, "linear_attn"), parts.dimensions.hidden_size,
                          parts.epsilon);
      block.norm = parts.norm(layer, parts.layout.attention_norm);
      model.add(std::move(block));
    } else {
      model.add(gated_attention(config, parts, layer, rope));
    }
    if (has_experts) {
      model.add(experts_with_one_shared(loader, parts, layer));
    } else {
      model.add(parts.mlp(layer, /*bias=*/false));
    }
  });
}

}  // namespace

Transformer build_qwen3_5(Loader& loader) {
  loader.use_defaults(R"({"num_key_value_heads": 4})");
  return stack_qwen3_5(loader, /*has_experts=*/false);
}

Transformer build_qwen3_5_moe(Loader& loader) {
  loader.use_defaults(R"({"num_key_value_heads": 2, "intermediate_size": 512, "num_experts": 256,
      "num_experts_per_tok": 8})");
  return stack_qwen3_5(loader, /*has_experts=*/true);
}

}  // namespace kvfork
