// GPT-NeoX and Pythia: layer norms, a GELU, RoPE on part of each head, and attention beside the
// MLP.
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "model/blocks/embedding.h"
#include "model/blocks/final_norm.h"
#include "model/blocks/parallel.h"
#include "model/blocks/rope.h"
#include "model/families/families.h"

namespace kvfork {
namespace {

Dimensions read_neox_dimensions(const Loader& loader) {
  const Config& config = loader.config();
  const std::size_t hidden = config.size("hidden_size", 6144);
  const std::size_t heads = config.size("num_attention_heads", 64);
  if (heads * config.size("head_dim", hidden / heads) != hidden) {
    loader.refuse(concat("num_attention_heads ", heads, " with hidden_size ", hidden),
                  "whole heads that fill it, and no other head_dim");
  }
  const Dimensions dimensions = {.vocab_size = config.size("vocab_size", 50'432),
                                 .context_length = config.size("max_position_embeddings", 2048),
                                 .hidden_size = hidden,
                                 .mlp_size = config.size("intermediate_size", 24'576),
                                 .layers = config.size("num_hidden_layers", 44),
                                 .heads = heads,
                                 .kv_heads = heads,
                                 .head_dim = hidden / heads};
  check_dimensions(dimensions, config);
  return dimensions;
}

// From [heads, (q, k, v), head_dim] to [(q, k, v), heads, head_dim].
std::vector<std::size_t> qkv_order(const Dimensions& d) {
  std::vector<std::size_t> order(3 * d.hidden_size);
  for (std::size_t row = 0; row < order.size(); ++row) {
    const std::size_t head = row % d.hidden_size / d.head_dim;
    order[row] = (3 * head + row / d.hidden_size) * d.head_dim + row % d.head_dim;
  }
  return order;
}

}  // namespace

Transformer build_gpt_neox(Loader& loader) {
  const Dimensions d = read_neox_dimensions(loader);
  const std::size_t width = d.hidden_size;
  const bool bias = loader.config().flag("attention_bias", true);
  const bool is_parallel = loader.config().flag("use_parallel_residual", true);
  loader.settings().note("parallel_residual", is_parallel ? 1 : 0);
  const Output activation = read_gelu(loader, "hidden_act", "gelu");
  const double epsilon = loader.epsilon("layer_norm_eps", 1e-5);
  const Rope rope = read_rope(loader, d.head_dim, {"rotary_emb_base", "rotary_pct", 0.25});
  const std::vector<std::size_t> order = qkv_order(d);
  loader.names().add_spelling("lm_head", "embed_out");
  loader.names().ignore(".attention.bias");  // The causal mask.
  loader.names().ignore(".attention.masked_bias");

  const Vocabulary vocabulary =
      loader.vocabulary(d, "gpt_neox.embed_in", /*tied_by_default=*/false);
  Transformer model{d, vocabulary.head};
  model.add(EmbeddingBlock(vocabulary.embeddings));
  for (std::size_t layer = 0; layer < d.layers; ++layer) {
    model.mark_depth(layer);
    const std::string at = concat("gpt_neox.layers.", layer, ".");
    AttentionBlock block(d);
    block.norm = loader.layer_norm(at + "input_layernorm", width, epsilon);
    block.qkv = loader.linear({{at + "attention.query_key_value", 3 * width, bias, order}}, width,
                              Output::kPlain);
    block.rotate_by(rope);
    block.out = loader.linear({{at + "attention.dense", width, bias}}, width, Output::kResidual);

    MlpBlock mlp;
    mlp.norm = loader.layer_norm(at + "post_attention_layernorm", width, epsilon);
    mlp.up = loader.linear({{at + "mlp.dense_h_to_4h", d.mlp_size, true}}, width, activation);
    mlp.down =
        loader.linear({{at + "mlp.dense_4h_to_h", width, true}}, d.mlp_size, Output::kResidual);

    if (is_parallel) {
      model.add(ParallelBlock(std::move(block), std::move(mlp)));
    } else {
      model.add(std::move(block));
      model.add(std::move(mlp));
    }
  }
  model.mark_depth(d.layers);
  model.add(FinalNormBlock(loader.layer_norm("gpt_neox.final_layer_norm", width, epsilon)));
  return model;
}

}  // namespace kvfork
