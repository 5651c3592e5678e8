// Nemotron-H and Nemotron Nano: each layer is one of Mamba-2, attention with no positions, an MLP
// with a squared ReLU, and experts.
#include <map>
#include <string>
#include <utility>

#include "formats/json.h"
#include "model/blocks/experts.h"
#include "model/blocks/mamba.h"
#include "model/families/families.h"
#include "model/families/llama_parts.h"

namespace kvfork {
namespace {

// A letter for each layer.
std::string read_pattern(const Loader& loader) {
  const Config& config = loader.config();
  const char* key = config.has("layers_block_type") ? "layers_block_type" : "layer_types";
  std::string pattern = config.has(key) ? "" : config.text("hybrid_override_pattern");
  const std::map<std::string, char> letters = {{"mamba", 'M'},     {"linear_attention", 'M'},
                                               {"attention", '*'}, {"full_attention", '*'},
                                               {"mlp", '-'},       {"moe", 'E'}};
  for (const std::string& type : config.texts(key)) {
    pattern += letters.contains(type) ? letters.at(type) : '?';
  }
  if (pattern.find_first_not_of("M*-E") != std::string::npos) {
    loader.refuse("the layers " + excerpt(pattern),
                  "Mamba (M), attention (*), MLPs (-) and experts (E)");
  }
  return pattern;
}

// `parts` is a copy, which becomes the shared expert's.
ExpertsBlock grouped_experts(Loader& loader, LlamaParts parts, std::size_t layer) {
  const Config& config = loader.config();
  const std::size_t width = parts.dimensions.hidden_size;
  const std::string at = parts.path(layer, "mixer.");
  const bool bias = config.flag("mlp_bias", false);
  ExpertsBlock block(loader, parts.dimensions, "n_routed_experts", "num_experts_per_tok");
  block.router = loader.router({at + "gate", block.count}, width);
  Routing& routing = block.experts.routing;
  routing.sigmoid_bias = loader.floats(at + "gate.e_score_correction_bias", {block.count});
  routing.groups = loader.size("n_group", block.count / 2);
  routing.chosen_groups = loader.size("topk_group", routing.groups);
  if (block.count % routing.groups != 0) loader.refuse("that n_group", "groups of one size");
  routing.renormalises = loader.flag("norm_topk_prob");
  routing.scales.assign(block.count, loader.multiplier("routed_scaling_factor"));

  const std::size_t latent = config.size("moe_latent_size", width);
  if (config.has("moe_latent_size")) {
    block.to_latent =
        loader.linear({{at + "fc1_latent_proj", latent, bias}}, width, Output::kPlain);
    block.from_latent =
        loader.linear({{at + "fc2_latent_proj", width, bias}}, latent, Output::kPlain);
  }
  block.load(loader, at + "experts", latent, config.size("moe_intermediate_size", 7688),
             Output::kReluSquared);

  parts.dimensions.mlp_size = config.size("moe_shared_expert_intermediate_size", 7688);
  parts.layout.up = {"mixer.shared_experts.up_proj"};
  parts.layout.down = "mixer.shared_experts.down_proj";
  block.shared.emplace(parts.mlp(layer, bias));
  block.norm = std::move(block.shared->norm);
  return block;
}

}  // namespace

Transformer build_nemotron_h(Loader& loader) {
  loader.names().add_spelling("model.", "backbone.");
  loader.names().ignore_module("mtp");  // It only drafts.
  LlamaParts parts(loader, R"({"max_position_embeddings": 4096, "num_hidden_layers": 1,
      "num_key_value_heads": 8, "head_dim": 128, "intermediate_size": 21504,
      "layer_norm_epsilon": 1e-5, "ssm_state_size": 128, "mamba_num_heads": 128,
      "mamba_head_dim": 64, "n_groups": 8, "conv_kernel": 4, "use_conv_bias": true,
      "n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1,
      "norm_topk_prob": true, "routed_scaling_factor": 1})",
                   {.epsilon_key = "layer_norm_epsilon",
                    .activation_key = "mlp_hidden_act",
                    .activation = Output::kReluSquared,
                    .embeddings = "model.embeddings",
                    .final_norm = "model.norm_f",
                    .attention_norm = "norm",
                    .qkv = {"mixer.q_proj", "mixer.k_proj", "mixer.v_proj"},
                    .attention_out = "mixer.o_proj",
                    .mlp_norm = "norm",
                    .up = {"mixer.up_proj"},
                    .down = "mixer.down_proj"});
  loader.use_alias("n_groups", "mamba_n_groups");
  loader.use_alias("conv_kernel", "mamba_d_conv");
  loader.use_alias("use_conv_bias", "mamba_conv_bias");
  loader.use_alias("time_step_limit", "mamba_dt_limit");
  const std::string pattern = read_pattern(loader);
  parts.dimensions.layers = pattern.size();
  return parts.stack([&](Transformer& model, std::size_t layer) {
    if (pattern[layer] == 'M') {
      MambaBlock block(loader, parts.path(layer, "mixer"), parts.dimensions.hidden_size,
                       parts.epsilon);
      block.norm = parts.norm(layer, "norm");
      model.add(std::move(block));
    } else if (pattern[layer] == '*') {
      model.add(parts.attention(layer, Rope(), /*qkv_bias=*/false, /*out_bias=*/false));
    } else if (pattern[layer] == '-') {
      model.add(parts.mlp(layer, loader.config().flag("mlp_bias", false)));
    } else {
      model.add(grouped_experts(loader, parts, layer));
    }
  });
}

}  // namespace kvfork
