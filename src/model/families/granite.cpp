// Granite 3 and 4: Llama with four multipliers. Granite 4's configs can also describe Mamba layers
// and experts, which are refused.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "model/blocks/residual.h"
#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {
namespace {

constexpr const char* kGraniteDefaults = R"({"max_position_embeddings": 2048,
    "embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1,
    "logits_scaling": 1})";

Transformer stack_granite(Loader& loader, LlamaParts& parts, const Rope& rope, bool mlp_bias) {
  const bool bias = loader.config().flag("attention_bias", false);
  parts.branch_scale = loader.multiplier("residual_multiplier");
  const auto add_layer = [&](Transformer& model, std::size_t layer) {
    // Unlike Gemma's, it multiplies input vectors too.
    if (layer == 0) model.add(ScaleBlock(loader.multiplier("embedding_multiplier")));
    model.mark_depth(layer);
    AttentionBlock block = parts.attention(layer, rope, bias, bias);
    block.attention.scale = loader.multiplier("attention_multiplier");
    model.add(std::move(block));
    model.add(parts.mlp(layer, mlp_bias));
  };
  return parts.stack(add_layer, {.logits = 1 / loader.multiplier("logits_scaling")});
}

}  // namespace

Transformer build_granite(Loader& loader) {
  LlamaParts parts(loader, kGraniteDefaults);
  return stack_granite(loader, parts, parts.rope(), loader.config().flag("mlp_bias", false));
}

Transformer build_granite_hybrid(Loader& loader) {
  LlamaParts parts(loader, kGraniteDefaults,
                   {.up = {"shared_mlp.input_linear"}, .down = "shared_mlp.output_linear"});
  const Config& config = loader.config();
  if (config.number("num_local_experts", 8) != 0) {
    loader.refuse("experts (num_local_experts)", "Granite without them");
  }
  // With no list, every layer is Mamba's.
  const std::vector<std::string> types = config.texts("layer_types");
  const auto attends = [](const auto& type) {
    return type == "attention" || type == "full_attention";
  };
  if (types.empty() || !std::ranges::all_of(types, attends)) {
    loader.refuse("Mamba layers (layer_types)", "Granite with attention alone");
  }
  parts.dimensions.mlp_size = config.size("shared_intermediate_size", 1024);
  const bool rotates = config.text("position_embedding_type", "") == "rope";
  return stack_granite(loader, parts, rotates ? parts.rope() : Rope(), /*mlp_bias=*/false);
}

}  // namespace kvfork
