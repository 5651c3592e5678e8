#include "model/families/llama_parts.h"

#include <utility>

#include "base/text.h"
#include "formats/json.h"
#include "model/blocks/embedding.h"
#include "model/blocks/final_norm.h"

namespace kvfork {

LlamaParts::LlamaParts(Loader& loader, std::string_view defaults, Layout names)
    : layout(std::move(names)), loader_(&loader) {
  loader.use_defaults(defaults);
  const Config& config = loader.config();
  const std::size_t hidden = config.size("hidden_size");
  const std::size_t heads = config.size("num_attention_heads");
  dimensions = {.vocab_size = config.size("vocab_size"),
                .context_length = config.size("max_position_embeddings"),
                .hidden_size = hidden,
                .mlp_size = config.size("intermediate_size"),
                .layers = config.size("num_hidden_layers"),
                .heads = heads,
                .kv_heads = config.size("num_key_value_heads", heads),
                .head_dim = config.size("head_dim", hidden / heads)};
  check_dimensions(dimensions, config);
  epsilon = loader.epsilon(layout.epsilon_key, 1e-6);
  if (layout.activation_key != nullptr) {
    require_activation(loader, layout.activation_key, layout.activation);
  }
}

Transformer LlamaParts::stack(const AddLayer& add_layer, VocabularyScales scales) {
  check_dimensions(dimensions, loader_->config());
  const Vocabulary vocabulary =
      loader_->vocabulary(dimensions, layout.embeddings, /*tied_by_default=*/false, scales);
  Transformer model{dimensions, vocabulary.head};
  model.add(EmbeddingBlock(vocabulary.embeddings));
  for (std::size_t layer = 0; layer < dimensions.layers; ++layer) {
    model.mark_depth(layer);
    add_layer(model, layer);
  }
  model.mark_depth(dimensions.layers);
  if (model.needs.state.layers.empty()) {
    loader_->refuse("a model without attention", "those with at least one such layer");
  }
  model.add(FinalNormBlock(
      loader_->rms_norm(layout.final_norm, dimensions.hidden_size, epsilon, layout.norm_offset)));
  return model;
}

Rope LlamaParts::rope(const RopeKeys& keys) const {
  return read_rope(*loader_, dimensions.head_dim, keys);
}

AttentionBlock LlamaParts::attention(std::size_t layer, const Rope& rope, bool qkv_bias,
                                     bool out_bias) {
  const std::size_t queries = dimensions.heads * dimensions.head_dim;
  const std::size_t keys = dimensions.kv_heads * dimensions.head_dim;
  const std::size_t first = layout.qkv.size() == 1 ? queries + 2 * keys : queries;
  std::vector<Module> modules;
  modules.reserve(layout.qkv.size());
  for (const char* name : layout.qkv) {
    modules.push_back({path(layer, name), modules.empty() ? first : keys, qkv_bias});
  }
  return attention(layer, rope, modules, out_bias);
}

AttentionBlock LlamaParts::attention(std::size_t layer, const Rope& rope,
                                     const std::vector<Module>& qkv, bool out_bias) {
  AttentionBlock block(dimensions);
  block.norm = norm(layer, layout.attention_norm);
  block.qkv = loader_->linear(qkv, dimensions.hidden_size, Output::kPlain);
  block.rotate_by(rope);
  block.out = branch_end({path(layer, layout.attention_out), dimensions.hidden_size, out_bias},
                         block.query_width(), layout.norm_after_attention);
  block.out_norm = norm(layer, layout.norm_after_attention);
  return block;
}

void LlamaParts::norm_heads(AttentionBlock& block, std::size_t layer, const char* query,
                            const char* key) {
  block.attention.query_norm = norm(layer, query, block.shape.head_dim);
  block.attention.key_norm = norm(layer, key, block.shape.head_dim);
}

MlpBlock LlamaParts::mlp(std::size_t layer, bool bias) {
  const std::size_t inner = dimensions.mlp_size;
  const std::size_t outputs = (is_gated(layout.activation) ? 2 : 1) * inner / layout.up.size();
  std::vector<Module> modules;
  modules.reserve(layout.up.size());
  for (const char* name : layout.up) modules.push_back({path(layer, name), outputs, bias});
  MlpBlock block;
  block.norm = norm(layer, layout.mlp_norm);
  block.up = loader_->linear(modules, dimensions.hidden_size, layout.activation);
  block.down = branch_end({path(layer, layout.down), dimensions.hidden_size, bias}, inner,
                          layout.norm_after_mlp);
  block.out_norm = norm(layer, layout.norm_after_mlp);
  return block;
}

Linear LlamaParts::branch_end(const Module& module, std::size_t inputs, const char* norm_after) {
  if (norm_after != nullptr) loader_->need(Feature::kRowOperations);
  return loader_->linear({module}, inputs,
                         norm_after != nullptr ? Output::kPlain : Output::kResidual, branch_scale);
}

std::unique_ptr<const Norm> LlamaParts::norm(std::size_t layer, const char* module,
                                             std::size_t width) {
  if (module == nullptr) return nullptr;
  return loader_->rms_norm(path(layer, module), width > 0 ? width : dimensions.hidden_size, epsilon,
                           layout.norm_offset);
}

std::string LlamaParts::path(std::size_t layer, const std::string& module) {
  return concat("model.layers.", layer, ".", module);
}

bool LlamaParts::is_of_type(std::size_t layer, const std::string& special, bool by_default) const {
  const std::vector<std::string> types = loader_->config().texts("layer_types");
  if (types.empty()) return by_default;
  if (types.size() != dimensions.layers) loader_->refuse("these layer_types", "one for each layer");
  const std::string& type = types[layer];
  if (type != special && type != "full_attention") {
    loader_->refuse(excerpt(type) + " in layer_types", "full_attention and " + special);
  }
  return type == special;
}

std::size_t LlamaParts::window(bool is_sliding) {
  const Config& config = loader_->config();
  const std::size_t size =
      is_sliding && config.has("sliding_window") ? config.size("sliding_window") : 0;
  loader_->settings().note("window", static_cast<double>(size));
  return size;
}

std::size_t LlamaParts::qwen_window(std::size_t layer) {
  const Config& config = loader_->config();
  if (!config.flag("use_sliding_window", false)) return 0;
  return window(
      slides(layer, static_cast<double>(layer) >= config.number("max_window_layers", 28)));
}

}  // namespace kvfork
