// From GGUF's tensors to transformers'. A matrix keeps its blocks, so only whole rows move.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.h"
#include "gguf/model.h"
#include "tensor/reordered_rows.h"
#include "tensor/row_reader.h"

namespace kvfork::gguf {
namespace {

using Tensor = std::shared_ptr<const TensorSource>;
using Tensors = Checkpoint::Tensors;

struct Name {
  std::string_view architecture;  // How those start that it is for.
  std::string_view stored;        // With or without ".weight" or ".bias".
  std::string_view path;
};

// The first that matches counts.
constexpr auto kOuterNames = std::to_array<Name>({
    {"gpt2", "token_embd", "transformer.wte"},
    {"gpt2", "position_embd", "transformer.wpe"},
    {"gpt2", "output_norm", "transformer.ln_f"},
    {"gpt2", "blk", "transformer.h"},
    {"gptneox", "token_embd", "gpt_neox.embed_in"},
    {"gptneox", "output_norm", "gpt_neox.final_layer_norm"},
    {"gptneox", "blk", "gpt_neox.layers"},
    {"lfm2", "token_embd_norm", "model.embedding_norm"},
    {"lfm2", "output_norm", "model.embedding_norm"},
    {"nemotron_h", "token_embd", "model.embeddings"},
    {"nemotron_h", "output_norm", "model.norm_f"},
    {"", "token_embd", "model.embed_tokens"},
    {"", "output_norm", "model.norm"},
    {"", "output", "lm_head"},
    {"", "per_layer_token_embd", "model.embed_tokens_per_layer"},
    {"", "per_layer_model_proj", "model.per_layer_model_projection"},
    {"", "per_layer_proj_norm", "model.per_layer_projection_norm"},
    {"", "blk", "model.layers"},
});

constexpr auto kLayerNames = std::to_array<Name>({
    {"gemma", "ffn_norm", "pre_feedforward_layernorm"},
    {"gemma4", "ffn_down_exps.scale", "router.per_expert_scale"},
    {"gemma4", "ffn_down_exps.weight", "experts.down_proj"},
    {"gemma4", "ffn_gate_exps.weight", "experts.gate_proj"},
    {"gemma4", "ffn_gate_inp.scale", "router.scale"},
    {"gemma4", "ffn_gate_inp", "router.proj"},
    {"gemma4", "ffn_gate_up_exps.weight", "experts.gate_up_proj"},
    {"gemma4", "ffn_up_exps.weight", "experts.up_proj"},
    {"gemma4", "inp_gate", "per_layer_input_gate"},
    {"gemma4", "layer_output_scale.weight", "layer_scalar"},
    {"gemma4", "post_ffw_norm_1", "post_feedforward_layernorm_1"},
    {"gemma4", "post_ffw_norm_2", "post_feedforward_layernorm_2"},
    {"gemma4", "post_norm", "post_per_layer_input_norm"},
    {"gemma4", "pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
    {"gemma4", "proj", "per_layer_projection"},
    {"gpt-oss", "attn_out", "self_attn.o_proj"},
    {"gpt-oss", "attn_sinks.weight", "self_attn.sinks"},
    {"gpt-oss", "attn_sinks", "self_attn.sinks"},
    {"gpt-oss", "ffn_down_exps.bias", "mlp.experts.down_proj_bias"},
    {"gpt-oss", "ffn_gate_exps.bias", "mlp.experts.gate_proj_bias"},
    {"gpt-oss", "ffn_gate_inp", "mlp.router"},
    {"gpt-oss", "ffn_up_exps.bias", "mlp.experts.up_proj_bias"},
    {"gpt2", "attn_norm", "ln_1"},
    {"gpt2", "attn_output", "attn.c_proj"},
    {"gpt2", "attn_qkv", "attn.c_attn"},
    {"gpt2", "ffn_down", "mlp.c_proj"},
    {"gpt2", "ffn_norm", "ln_2"},
    {"gpt2", "ffn_up", "mlp.c_fc"},
    {"gptneox", "attn_output", "attention.dense"},
    {"gptneox", "attn_qkv", "attention.query_key_value"},
    {"gptneox", "ffn_down", "mlp.dense_4h_to_h"},
    {"gptneox", "ffn_up", "mlp.dense_h_to_4h"},
    {"lfm2", "attn_k_norm", "self_attn.k_layernorm"},
    {"lfm2", "attn_norm", "operator_norm"},
    {"lfm2", "attn_output", "self_attn.out_proj"},
    {"lfm2", "attn_q_norm", "self_attn.q_layernorm"},
    {"lfm2", "ffn_down", "feed_forward.w2"},
    {"lfm2", "ffn_gate", "feed_forward.w1"},
    {"lfm2", "ffn_norm", "ffn_norm"},
    {"lfm2", "ffn_up", "feed_forward.w3"},
    {"lfm2", "shortconv.conv", "conv.conv"},
    {"lfm2", "shortconv.in_proj", "conv.in_proj"},
    {"lfm2", "shortconv.out_proj", "conv.out_proj"},
    {"nemotron_h", "attn_k", "mixer.k_proj"},
    {"nemotron_h", "attn_norm", "norm"},
    {"nemotron_h", "attn_output", "mixer.o_proj"},
    {"nemotron_h", "attn_q", "mixer.q_proj"},
    {"nemotron_h", "attn_v", "mixer.v_proj"},
    {"nemotron_h", "exp_probs_b.bias", "mixer.gate.e_score_correction_bias"},
    {"nemotron_h", "ffn_down", "mixer.down_proj"},
    {"nemotron_h", "ffn_down_exps.weight", "mixer.experts.down_proj"},
    {"nemotron_h", "ffn_down_shexp", "mixer.shared_experts.down_proj"},
    {"nemotron_h", "ffn_gate_inp", "mixer.gate"},
    {"nemotron_h", "ffn_latent_down", "mixer.fc1_latent_proj"},
    {"nemotron_h", "ffn_latent_up", "mixer.fc2_latent_proj"},
    {"nemotron_h", "ffn_up", "mixer.up_proj"},
    {"nemotron_h", "ffn_up_exps.weight", "mixer.experts.up_proj"},
    {"nemotron_h", "ffn_up_shexp", "mixer.shared_experts.up_proj"},
    {"nemotron_h", "ssm_a", "mixer.A_log"},
    {"nemotron_h", "ssm_conv1d", "mixer.conv1d"},
    {"nemotron_h", "ssm_d", "mixer.D"},
    {"nemotron_h", "ssm_dt.bias", "mixer.dt_bias"},
    {"nemotron_h", "ssm_in", "mixer.in_proj"},
    {"nemotron_h", "ssm_norm", "mixer.norm"},
    {"nemotron_h", "ssm_out", "mixer.out_proj"},
    {"phi3", "attn_qkv", "self_attn.qkv_proj"},
    {"phi3", "ffn_up", "mlp.gate_up_proj"},
    {"qwen35", "attn_gate", "linear_attn.in_proj_z"},
    {"qwen35", "attn_qkv", "linear_attn.in_proj_qkv"},
    {"qwen35", "ffn_down_shexp", "mlp.shared_expert.down_proj"},
    {"qwen35", "ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    {"qwen35", "ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    {"qwen35", "ffn_up_shexp", "mlp.shared_expert.up_proj"},
    {"qwen35", "ssm_a", "linear_attn.A_log"},
    {"qwen35", "ssm_alpha", "linear_attn.in_proj_a"},
    {"qwen35", "ssm_beta", "linear_attn.in_proj_b"},
    {"qwen35", "ssm_conv1d", "linear_attn.conv1d"},
    {"qwen35", "ssm_dt.bias", "linear_attn.dt_bias"},
    {"qwen35", "ssm_dt", "linear_attn.dt_bias"},
    {"qwen35", "ssm_norm", "linear_attn.norm"},
    {"qwen35", "ssm_out", "linear_attn.out_proj"},
    {"", "attn_k", "self_attn.k_proj"},
    {"", "attn_k_norm", "self_attn.k_norm"},
    {"", "attn_norm", "input_layernorm"},
    {"", "attn_output", "self_attn.o_proj"},
    {"", "attn_q", "self_attn.q_proj"},
    {"", "attn_q_norm", "self_attn.q_norm"},
    {"", "attn_v", "self_attn.v_proj"},
    {"", "ffn_down", "mlp.down_proj"},
    {"", "ffn_down_exps.weight", "mlp.experts.down_proj"},
    {"", "ffn_gate", "mlp.gate_proj"},
    {"", "ffn_gate_exps.weight", "mlp.experts.gate_proj"},
    {"", "ffn_gate_inp", "mlp.gate"},
    {"", "ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"},
    {"", "ffn_norm", "post_attention_layernorm"},
    {"", "ffn_up", "mlp.up_proj"},
    {"", "ffn_up_exps.weight", "mlp.experts.up_proj"},
    {"", "post_attention_norm", "post_attention_layernorm"},
    {"", "post_ffw_norm", "post_feedforward_layernorm"},
});

// A name that has no translation stays, and is then reported as having no place.
std::string translate(std::span<const Name> names, std::string_view architecture,
                      std::string_view stored) {
  for (const Name& name : names) {
    if (!architecture.starts_with(name.architecture) || !stored.starts_with(name.stored)) continue;
    const std::string_view rest = stored.substr(name.stored.size());
    if (rest.empty() || rest == ".weight" || rest == ".bias") return concat(name.path, rest);
  }
  return std::string(stored);
}

// A small tensor that has been changed.
class Floats final : public TensorSource {
 public:
  Floats(std::string name, std::vector<std::size_t> shape, std::vector<float> values)
      : name_(std::move(name)), shape_(std::move(shape)), values_(std::move(values)) {}

  const std::string& name() const override { return name_; }
  Element element() const override { return Element::kFloat32; }
  const std::vector<std::size_t>& shape() const override { return shape_; }
  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    std::memcpy(out, &values_[first * columns()], count * row_bytes());
  }

 private:
  std::string name_;
  std::vector<std::size_t> shape_;
  std::vector<float> values_;
};

template <typename Change>
Tensor changed(const Tensor& tensor, std::vector<std::size_t> shape, const Change& change) {
  std::vector<float> values = read_floats(*tensor);
  std::ranges::transform(values, values.begin(), change);
  return std::make_shared<Floats>(tensor->name(), std::move(shape), std::move(values));
}

// Of a weight or a bias.
std::size_t outputs_of(const Tensor& tensor) {
  return tensor->shape().size() == 1 ? tensor->columns() : tensor->rows();
}

// The outputs source(0), ..., source(count - 1).
template <typename Source>
Tensor pick(const Tensor& tensor, std::size_t count, const Source& source) {
  std::vector<std::size_t> order(count);
  for (std::size_t i = 0; i < count; ++i) order[i] = source(i);
  if (tensor->shape().size() > 1) return reordered_rows(tensor, order);
  const std::vector<float> all = read_floats(*tensor);
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = all[order[i]];
  return std::make_shared<Floats>(tensor->name(), std::vector{count}, std::move(values));
}

// Cuts a layer's `fused` module into these, each with its outputs. One of other sizes stays whole.
void cut(Tensors& layer, const std::string& fused,
         const std::vector<std::pair<std::string, std::size_t>>& parts) {
  std::size_t outputs = 0;
  for (const auto& [name, count] : parts) outputs += count;
  for (const char* ending : {".weight", ".bias"}) {
    const auto whole = layer.find(fused + ending);
    if (whole == layer.end() || outputs_of(whole->second) != outputs) continue;
    std::size_t first = 0;
    for (const auto& [name, count] : parts) {
      layer[name + ending] = pick(whole->second, count, [&](std::size_t i) { return first + i; });
      first += count;
    }
    layer.erase(whole);
  }
}

// The converter may fuse what transformers keeps apart.
void unfuse(std::string_view architecture, Tensors& layer) {
  const auto size = [&](const char* name, auto side) -> std::size_t {
    return layer.contains(name) ? (*layer.at(name).*side)() : 0;
  };
  if (const std::size_t values = size("ssm_out.weight", &TensorSource::columns); values > 0) {
    const std::size_t all = std::max(size("attn_qkv_gate.weight", &TensorSource::rows), values);
    cut(layer, "attn_qkv_gate", {{"attn_qkv", all - values}, {"attn_gate", values}});
    const std::size_t heads = size("ssm_beta_alpha.weight", &TensorSource::rows) / 2;
    cut(layer, "ssm_beta_alpha", {{"ssm_beta", heads}, {"ssm_alpha", heads}});
  } else if (architecture != "gpt2" && architecture != "gptneox" && architecture != "phi3") {
    const std::size_t queries = size("attn_output.weight", &TensorSource::columns) *
                                (architecture.starts_with("qwen35") ? 2 : 1);
    const std::size_t all = std::max(size("attn_qkv.weight", &TensorSource::rows), queries);
    const std::size_t keys = (all - queries) / 2;
    cut(layer, "attn_qkv", {{"attn_q", queries}, {"attn_k", keys}, {"attn_v", keys}});
  }
}

// `name` is GGUF's, within its layer.
Tensor restore(std::string_view architecture, std::size_t head_dim, std::string_view name,
               const Tensor& tensor) {
  const std::size_t outputs = outputs_of(tensor);
  const std::size_t count = tensor->rows() * tensor->columns();
  const bool interleaves =
      architecture == "llama" || architecture == "granite" || architecture == "smollm3";
  if (interleaves && (name.starts_with("attn_q.") || name.starts_with("attn_k.")) &&
      outputs % head_dim == 0) {
    return pick(tensor, outputs, [&](std::size_t i) {  // The pairs that rotate are neighbours.
      return i - i % head_dim + i % (head_dim / 2) * 2 + i % head_dim / (head_dim / 2);
    });
  }
  if (architecture == "gptneox" && name.starts_with("attn_qkv.") && outputs % (3 * head_dim) == 0) {
    return pick(tensor, outputs, [&](std::size_t i) {  // It has [(q, k, v), heads, head_dim].
      return i / head_dim % 3 * (outputs / 3) + i / (3 * head_dim) * head_dim + i % head_dim;
    });
  }
  if (name == "ssm_a") {
    return changed(tensor, {count}, [](double a) { return static_cast<float>(std::log(-a)); });
  }
  if (name == "ssm_d" || name == "ssm_norm.weight")
    return changed(tensor, {count}, std::identity());
  if (name == "ffn_gate_inp_shexp.weight") return changed(tensor, {1, count}, std::identity());
  if (name == "ssm_conv1d.weight" || name == "shortconv.conv.weight") {
    return changed(tensor, {tensor->rows(), 1, tensor->columns()}, std::identity());
  }
  const bool has_added_one =
      architecture == "gemma2" || architecture == "gemma3" || architecture.starts_with("qwen35");
  if (has_added_one && name.ends_with("norm.weight")) {
    return changed(tensor, tensor->shape(), [](float gain) { return gain - 1; });
  }
  return tensor;
}

// RoPE's tables are in the config. Ollama's files hold the encoders and the drafting layers too.
bool is_left_out(std::string_view name) {
  return std::ranges::any_of(std::array{"rope_", "a.", "mm.", "mtp.", "v."},
                             [&](const char* start) { return name.starts_with(start); });
}

}  // namespace

Checkpoint Model::checkpoint(const Config& config) const {
  const std::size_t head_dim = std::max<std::size_t>(config.size("head_dim") / 2, 1) * 2;
  Tensors named;
  const auto add = [&](const std::string& path, std::string_view name, const Tensor& tensor) {
    const Tensor restored = restore(architecture_, head_dim, name, tensor);
    if (!named.emplace(path, restored).second) named[tensor->name()] = tensor;
  };
  Tensors rest(tensors_.begin(), tensors_.end());
  const std::string path = translate(kOuterNames, architecture_, "blk");
  for (std::size_t index = 0; index < config.size("block_count"); ++index) {
    const std::string start = concat("blk.", index, ".");
    Tensors layer;
    for (auto at = rest.lower_bound(start); at != rest.end() && at->first.starts_with(start);) {
      layer.emplace(at->first.substr(start.size()), at->second);
      at = rest.erase(at);
    }
    if (index >= config.size("num_hidden_layers")) continue;  // It only drafts.
    unfuse(architecture_, layer);
    for (const auto& [name, tensor] : layer) {
      add(concat(path, ".", index, ".", translate(kLayerNames, architecture_, name)), name, tensor);
    }
  }
  for (const auto& [name, tensor] : rest) {
    if (!is_left_out(name)) add(translate(kOuterNames, architecture_, name), name, tensor);
  }
  std::vector<std::shared_ptr<const FileTensor>> stored;
  stored.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) stored.push_back(tensor);
  return Checkpoint::of_gguf(path_, std::move(stored), std::move(named));
}

}  // namespace kvfork::gguf
