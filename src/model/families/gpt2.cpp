// GPT-2: learned positions, layer norms, biases everywhere, and a GELU.
#include <cmath>
#include <string>

#include "base/text.h"
#include "formats/json.h"
#include "model/families/families.h"

namespace kvfork {
namespace {

Dimensions read_dimensions(const Loader& loader) {
  const Config& config = loader.config();
  // As in transformers, the name that other families use wins over GPT-2's own.
  const auto key = [&](const char* common, const char* own) {
    return config.has(common) ? common : own;
  };
  const char* hidden_key = key("hidden_size", "n_embd");
  const char* heads_key = key("num_attention_heads", "n_head");
  const std::size_t hidden = config.size(hidden_key, 768);
  const std::size_t heads = config.size(heads_key, 12);
  if (hidden % heads != 0) {
    loader.refuse(concat(heads_key, " ", heads, " with ", hidden_key, " ", hidden), "whole heads");
  }
  const Dimensions dimensions = {
      .vocab_size = config.size("vocab_size", 50'257),
      .context_length = config.size(key("max_position_embeddings", "n_positions"), 1024),
      .hidden_size = hidden,
      .mlp_size = config.size("n_inner", 4 * hidden),
      .layers = config.size(key("num_hidden_layers", "n_layer"), 12),
      .heads = heads,
      .kv_heads = heads,
      .head_dim = hidden / heads};
  loader.check(dimensions);
  return dimensions;
}

Output read_activation(Loader& loader) {
  const std::string name = loader.config().text("activation_function", "gelu_new");
  if (name != "gelu" && name != "gelu_new" && name != "gelu_fast" && name != "gelu_pytorch_tanh") {
    loader.refuse("the activation " + excerpt(name) + " in activation_function",
                  "gelu and gelu_new");
  }
  loader.note("exact_gelu", name == "gelu" ? 1 : 0);
  return name == "gelu" ? Output::kGeluErf : Output::kGeluTanh;
}

float read_scale(Loader& loader, std::size_t head_dim, std::size_t layer) {
  double scale = loader.config().flag("scale_attn_weights", true) ? 1 / std::sqrt(head_dim) : 1;
  if (loader.config().flag("scale_attn_by_inverse_layer_idx", false)) scale /= layer + 1;
  loader.note("scale", scale);
  return static_cast<float>(scale);
}

}  // namespace

Transformer build_gpt2(Loader& loader) {
  if (loader.config().flag("add_cross_attention", false)) {
    loader.refuse("add_cross_attention", "decoders alone");
  }
  Transformer model{.dimensions = read_dimensions(loader)};
  const Dimensions& d = model.dimensions;
  const std::size_t width = d.hidden_size;
  const Output activation = read_activation(loader);
  const double epsilon = loader.epsilon("layer_norm_epsilon", 1e-5);

  loader.vocabulary(model, "transformer.wte", /*tied_by_default=*/true);
  model.positions = loader.table("transformer.wpe", d.context_length, width);
  for (std::size_t layer = 0; layer < d.layers; ++layer) {
    const std::string at = concat("transformer.h.", layer, ".");
    auto& [block, mlp] = model.layers.emplace_back();
    block.norm = loader.layer_norm(at + "ln_1", width, epsilon);
    block.qkv = loader.conv1d({at + "attn.c_attn", 3 * width, true}, width, Output::kPlain);
    block.attention = {layer, d.heads, read_scale(loader, d.head_dim, layer)};
    block.out = loader.conv1d({at + "attn.c_proj", width, true}, width, Output::kResidual);
    mlp.norm = loader.layer_norm(at + "ln_2", width, epsilon);
    mlp.up = loader.conv1d({at + "mlp.c_fc", d.mlp_size, true}, width, activation);
    mlp.down = loader.conv1d({at + "mlp.c_proj", width, true}, d.mlp_size, Output::kResidual);
  }
  model.final_norm = loader.layer_norm("transformer.ln_f", width, epsilon);
  return model;
}

}  // namespace kvfork
