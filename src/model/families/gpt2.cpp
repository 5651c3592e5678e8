// GPT-2: learned positions, layer norms, biases everywhere, and a GELU.
#include <cmath>
#include <string>
#include <utility>

#include "base/text.h"
#include "model/blocks/attention.h"
#include "model/blocks/embedding.h"
#include "model/blocks/final_norm.h"
#include "model/blocks/mlp.h"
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
  check_dimensions(dimensions, config);
  return dimensions;
}

float read_scale(Loader& loader, std::size_t head_dim, std::size_t layer) {
  double scale = loader.config().flag("scale_attn_weights", true) ? 1 / std::sqrt(head_dim) : 1;
  if (loader.config().flag("scale_attn_by_inverse_layer_idx", false)) scale /= layer + 1;
  loader.settings().note("scale", scale);
  return static_cast<float>(scale);
}

}  // namespace

Transformer build_gpt2(Loader& loader) {
  if (loader.config().flag("add_cross_attention", false)) {
    loader.refuse("add_cross_attention", "decoders alone");
  }
  const Dimensions d = read_dimensions(loader);
  const std::size_t width = d.hidden_size;
  const Output activation = read_gelu(loader, "activation_function", "gelu_new");
  const double epsilon = loader.epsilon("layer_norm_epsilon", 1e-5);
  loader.names().ignore(".attn.bias");  // The causal mask.
  loader.names().ignore(".attn.masked_bias");

  const Vocabulary vocabulary = loader.vocabulary(d, "transformer.wte", /*tied_by_default=*/true);
  Transformer model{d, vocabulary.head};
  model.add(EmbeddingBlock(vocabulary.embeddings,
                           loader.table("transformer.wpe", d.context_length, width)));
  for (std::size_t layer = 0; layer < d.layers; ++layer) {
    model.mark_depth(layer);
    const std::string at = concat("transformer.h.", layer, ".");
    AttentionBlock block(d);
    block.norm = loader.layer_norm(at + "ln_1", width, epsilon);
    block.qkv = loader.conv1d({at + "attn.c_attn", 3 * width, true}, width, Output::kPlain);
    block.attention.scale = read_scale(loader, d.head_dim, layer);
    block.out = loader.conv1d({at + "attn.c_proj", width, true}, width, Output::kResidual);
    model.add(std::move(block));

    MlpBlock mlp;
    mlp.norm = loader.layer_norm(at + "ln_2", width, epsilon);
    mlp.up = loader.conv1d({at + "mlp.c_fc", d.mlp_size, true}, width, activation);
    mlp.down = loader.conv1d({at + "mlp.c_proj", width, true}, d.mlp_size, Output::kResidual);
    model.add(std::move(mlp));
  }
  model.mark_depth(d.layers);
  model.add(FinalNormBlock(loader.layer_norm("transformer.ln_f", width, epsilon)));
  return model;
}

}  // namespace kvfork
