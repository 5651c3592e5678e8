// OPT and Galactica: GPT-2's shape, usually with a ReLU. In OPT-350m the norms follow the residual
// sums, and the embeddings are narrower than the layers.
#include <string>
#include <utility>

#include "base/text.h"
#include "model/blocks/attention.h"
#include "model/blocks/embedding.h"
#include "model/blocks/final_norm.h"
#include "model/blocks/mlp.h"
#include "model/blocks/projected_ends.h"
#include "model/blocks/residual.h"
#include "model/families/families.h"

namespace kvfork {
namespace {

// Its hidden size is that of the embeddings, and of the states that the head reads.
Dimensions read_opt_dimensions(const Loader& loader) {
  const Config& config = loader.config();
  const std::size_t width = config.size("hidden_size", 768);
  const std::size_t heads = config.size("num_attention_heads", 12);
  if (width % heads != 0) {
    loader.refuse(concat("num_attention_heads ", heads, " with hidden_size ", width),
                  "whole heads");
  }
  if (!config.flag("layer_norm_elementwise_affine", true)) {
    loader.refuse("layer_norm_elementwise_affine to be false", "norms with weights");
  }
  const Dimensions dimensions = {.vocab_size = config.size("vocab_size", 50'272),
                                 .context_length = config.size("max_position_embeddings", 2048),
                                 .hidden_size = config.size("word_embed_proj_dim", width),
                                 .mlp_size = config.size("ffn_dim", 3072),
                                 .layers = config.size("num_hidden_layers", 12),
                                 .heads = heads,
                                 .kv_heads = heads,
                                 .head_dim = width / heads};
  check_dimensions(dimensions, config);
  return dimensions;
}

}  // namespace

Transformer build_opt(Loader& loader) {
  loader.use_defaults(R"({"do_layer_norm_before": true})");
  const Config& config = loader.config();
  const Dimensions d = read_opt_dimensions(loader);
  const std::size_t width = d.heads * d.head_dim;
  const bool bias = config.flag("enable_bias", true);
  const bool norms_come_first = loader.flag("do_layer_norm_before");
  const bool is_relu = config.text("activation_function", "relu") == "relu";
  const Output activation = is_relu ? Output::kRelu : read_gelu(loader, "activation_function", "");
  const std::string root = "model.decoder.";
  const auto norm = [&](const std::string& module) {
    return loader.layer_norm(module, width, 1e-5);
  };

  const Vocabulary vocabulary =
      loader.vocabulary(d, root + "embed_tokens", /*tied_by_default=*/true);
  Transformer model{d, vocabulary.head};
  auto positions =
      loader.table(root + "embed_positions", d.context_length, width, {}, /*skipped=*/2);
  ProjectedHiddenBlock last;
  if (d.hidden_size == width) {
    model.add(EmbeddingBlock(vocabulary.embeddings, std::move(positions)));
  } else {
    ProjectedEmbeddingBlock first;
    first.tokens = vocabulary.embeddings;
    first.in = loader.linear({{root + "project_in", width}}, d.hidden_size, Output::kPlain);
    first.positions = std::move(positions);
    model.add(std::move(first));
    model.dimensions.residual_size = width;
    last.out = loader.linear({{root + "project_out", d.hidden_size}}, width, Output::kPlain);
  }

  const auto add_with_norm = [&](auto block, const std::string& module) {
    if (norms_come_first) block.norm = norm(module);
    model.add(std::move(block));
    if (!norms_come_first) model.add(NormBlock(norm(module)));
  };
  for (std::size_t layer = 0; layer < d.layers; ++layer) {
    model.mark_depth(layer);
    const std::string at = concat(root, "layers.", layer, ".");
    AttentionBlock attention(d);
    attention.qkv = loader.linear({{at + "self_attn.q_proj", width, bias},
                                   {at + "self_attn.k_proj", width, bias},
                                   {at + "self_attn.v_proj", width, bias}},
                                  width, Output::kPlain);
    attention.out =
        loader.linear({{at + "self_attn.out_proj", width, bias}}, width, Output::kResidual);
    add_with_norm(std::move(attention), at + "self_attn_layer_norm");

    MlpBlock mlp;
    mlp.up = loader.linear({{at + "fc1", d.mlp_size, bias}}, width, activation);
    mlp.down = loader.linear({{at + "fc2", width, bias}}, d.mlp_size, Output::kResidual);
    add_with_norm(std::move(mlp), at + "final_layer_norm");
  }
  model.mark_depth(d.layers);

  const bool has_final_norm = norms_come_first && !config.flag("_remove_final_layer_norm", false);
  if (has_final_norm && d.hidden_size == width) {
    model.add(FinalNormBlock(norm(root + "final_layer_norm")));
  } else {
    if (has_final_norm) model.add(NormBlock(norm(root + "final_layer_norm")));
    model.add(std::move(last));
  }
  return model;
}

}  // namespace kvfork
