#include "model/families/llama_parts.h"

#include "base/text.h"
#include "formats/json.h"
#include "model/blocks/embedding.h"
#include "model/blocks/final_norm.h"
#include "model/blocks/rope.h"

namespace kvfork {
namespace {

Dimensions read_dimensions(const Loader& loader, const LlamaParts::Defaults& defaults) {
  const Config& config = loader.config();
  const std::size_t hidden = config.size("hidden_size");
  const std::size_t heads = config.size("num_attention_heads");
  const std::size_t kv_heads =
      config.is_null("num_key_value_heads") ? heads : defaults.kv_heads.value_or(heads);
  const Dimensions dimensions = {
      .vocab_size = config.size("vocab_size"),
      .context_length = config.size("max_position_embeddings", defaults.context_length),
      .hidden_size = hidden,
      .mlp_size = config.size("intermediate_size"),
      .layers = config.size("num_hidden_layers"),
      .heads = heads,
      .kv_heads = config.size("num_key_value_heads", kv_heads),
      .head_dim = config.size("head_dim", defaults.head_dim.value_or(hidden / heads))};
  check_dimensions(dimensions, config);
  return dimensions;
}

std::string path(std::size_t layer, const std::string& module) {
  return concat("model.layers.", layer, ".", module);
}

}  // namespace

LlamaParts::LlamaParts(Loader& loader, const Defaults& defaults)
    : loader_(&loader),
      dimensions_(read_dimensions(loader, defaults)),
      frequencies_(read_rope(loader, dimensions_.head_dim)),
      epsilon_(loader.epsilon("rms_norm_eps", 1e-6)) {
  const std::string activation = loader.config().text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    loader.refuse("the activation " + excerpt(activation) + " in hidden_act", "silu");
  }
}

Transformer LlamaParts::stack(const std::function<void(Transformer&, std::size_t)>& add_layer) {
  const Vocabulary vocabulary =
      loader_->vocabulary(dimensions_, "model.embed_tokens", /*tied_by_default=*/false);
  Transformer model{dimensions_, vocabulary.head};
  model.add(EmbeddingBlock(vocabulary.embeddings));
  for (std::size_t layer = 0; layer < dimensions_.layers; ++layer) add_layer(model, layer);
  model.add(FinalNormBlock(loader_->rms_norm("model.norm", dimensions_.hidden_size, epsilon_)));
  return model;
}

AttentionBlock LlamaParts::attention(std::size_t layer, bool qkv_bias, bool out_bias) {
  const std::size_t width = dimensions_.hidden_size;
  const std::size_t queries = dimensions_.heads * dimensions_.head_dim;
  const std::size_t keys = dimensions_.kv_heads * dimensions_.head_dim;
  AttentionBlock block(dimensions_);
  block.norm = loader_->rms_norm(path(layer, "input_layernorm"), width, epsilon_);
  block.qkv = loader_->linear({{path(layer, "self_attn.q_proj"), queries, qkv_bias},
                               {path(layer, "self_attn.k_proj"), keys, qkv_bias},
                               {path(layer, "self_attn.v_proj"), keys, qkv_bias}},
                              width, Output::kPlain);
  block.attention.frequencies = frequencies_;
  block.out = loader_->linear({{path(layer, "self_attn.o_proj"), width, out_bias}}, queries,
                              Output::kResidual);
  return block;
}

MlpBlock LlamaParts::mlp(std::size_t layer, bool bias) {
  const std::size_t width = dimensions_.hidden_size;
  const std::size_t inner = dimensions_.mlp_size;
  MlpBlock block;
  block.norm = loader_->rms_norm(path(layer, "post_attention_layernorm"), width, epsilon_);
  block.up = loader_->linear(
      {{path(layer, "mlp.gate_proj"), inner, bias}, {path(layer, "mlp.up_proj"), inner, bias}},
      width, Output::kSwiGlu);
  block.down =
      loader_->linear({{path(layer, "mlp.down_proj"), width, bias}}, inner, Output::kResidual);
  return block;
}

std::unique_ptr<const Norm> LlamaParts::head_norm(std::size_t layer, const std::string& name) {
  return loader_->rms_norm(path(layer, "self_attn." + name), dimensions_.head_dim, epsilon_);
}

std::size_t LlamaParts::window(std::size_t layer, bool slides) {
  const Config& config = loader_->config();
  if (const auto types = config.texts("layer_types"); !types.empty()) {
    const std::string type = types.size() == dimensions_.layers ? types[layer] : "";
    slides = type == "sliding_attention";
    if (!slides && type != "full_attention") {
      loader_->refuse("these layer_types", "full_attention or sliding_attention for each layer");
    }
  }
  const std::size_t size =
      slides && !config.is_null("sliding_window") ? config.size("sliding_window", 4096) : 0;
  loader_->settings().note("window", static_cast<double>(size));
  return size;
}

std::size_t LlamaParts::qwen_window(std::size_t layer) {
  const Config& config = loader_->config();
  if (!config.flag("use_sliding_window", false)) return 0;
  return window(layer, static_cast<double>(layer) >= config.number("max_window_layers", 28));
}

}  // namespace kvfork
