// From GGUF's keys to transformers' config. What a file does not record is taken as llama.cpp does.
#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.h"
#include "gguf/model.h"
#include "kvfork/error.h"
#include "tensor/row_reader.h"

namespace kvfork::gguf {
namespace {

using Renaming = std::pair<const char*, const char*>;

// Each architecture's model_type. Mistral's files say "llama", and OLMo 3's "olmo2".
constexpr auto kModelTypes = std::to_array<Renaming>({
    {"gemma2", "gemma2"},
    {"gemma3", "gemma3_text"},
    {"gemma4", "gemma4_text"},
    {"gpt-oss", "gpt_oss"},
    {"gpt2", "gpt2"},
    {"gptneox", "gpt_neox"},
    {"granite", "granite"},
    {"lfm2", "lfm2"},
    {"llama", "llama"},
    {"nemotron_h", "nemotron_h"},
    {"nemotron_h_moe", "nemotron_h"},
    {"olmo2", "olmo2"},
    {"phi3", "phi3"},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen35", "qwen3_5_text"},
    {"qwen35moe", "qwen3_5_moe_text"},
    {"qwen3moe", "qwen3_moe"},
    {"smollm3", "smollm3"},
});

// Values that are copied as they are. A family ignores the names that are another's.
constexpr auto kSettings = std::to_array<Renaming>({
    {"attention.causal", "is_causal"},
    {"attention.layer_norm_epsilon", "layer_norm_eps"},
    {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
    {"attention.layer_norm_rms_epsilon", "layer_norm_epsilon"},
    {"attention.layer_norm_rms_epsilon", "norm_eps"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.rope_pattern", "no_rope_layers"},
    {"attention.scale", "attention_multiplier"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
    {"block_count", "block_count"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
    {"embedding_scale", "embedding_multiplier"},
    {"expert_count", "n_routed_experts"},
    {"expert_count", "num_experts"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_group_count", "n_group"},
    {"expert_group_used_count", "topk_group"},
    {"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_used_count", "top_k_experts"},
    {"expert_weights_norm", "norm_topk_prob"},
    {"expert_weights_scale", "routed_scaling_factor"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"hidden_activation", "hidden_act"},
    {"logit_scale", "logits_scaling"},
    {"moe_latent_size", "moe_latent_size"},
    {"residual_scale", "residual_multiplier"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"shortconv.l_cache", "conv_L_cache"},
    {"ssm.conv_kernel", "conv_kernel"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.group_count", "n_groups"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.state_size", "ssm_state_size"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
    {"ssm.time_step_rank", "mamba_num_heads"},
    {"use_parallel_residual", "use_parallel_residual"},
});

// yarn_attn_factor is left out, as in llama.cpp: it may be one that transformers ignored too.
constexpr auto kRopeSettings = std::to_array<Renaming>({
    {"rope.freq_base", "rope_theta"},
    {"rope.global.freq_base", "rope_theta"},
    {"rope.scale_linear", "factor"},
    {"rope.scaling.attn_factor", "attention_factor"},
    {"rope.scaling.beta_fast", "beta_fast"},
    {"rope.scaling.beta_slow", "beta_slow"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_truncate", "truncate"},
});

// An object under construction.
class Section {
 public:
  void set(const std::string& key, Json value) { members_[key] = std::move(value); }
  void set(const std::string& key, std::size_t value) {
    set(key, Json{static_cast<std::int64_t>(value)});
  }
  void set(const std::string& key, const char* value) { set(key, Json{std::string(value)}); }
  void set_flag(const std::string& key, bool value) { set(key, Json{value}); }
  bool has(const std::string& key) const { return members_.contains(key); }

  Json json() const {
    Json::Object object;
    for (const auto& [key, value] : members_) object.push_back({key, value});
    return {std::move(object)};
  }

 private:
  std::map<std::string, Json> members_;
};

class Translation {
 public:
  explicit Translation(const Model& model)
      : model_(&model), own_(own_keys(model)), origin_(model.path().string()) {}

  Config run() {
    const std::string& architecture = model_->architecture();
    config_.set("model_type", model_type());
    refuse_unknown_arithmetic();
    copy(kSettings, config_);
    read_sizes();
    read_window();
    config_.set("eos_token_id", model_->end_tokens());
    if (const Json* banned = model_->metadata().find("tokenizer.ggml.suppress_tokens")) {
      config_.set("suppress_tokens", *banned);
    }
    Section rope = read_rope();
    if (architecture == "gpt-oss") {
      rope.set("rope_type", "yarn");
      if (!rope.has("truncate")) rope.set_flag("truncate", false);
    }
    if (architecture == "gemma3") mend_gemma3(rope);
    config_.set("rope_parameters", rope.json());

    if (architecture.starts_with("gemma")) read_gemma(rope);
    if (architecture.starts_with("qwen35")) read_qwen3_5();
    if (architecture.starts_with("nemotron_h")) read_nemotron();
    if (architecture == "lfm2") read_lfm2();
    if (architecture == "qwen3moe" && !config_.has("norm_topk_prob")) {
      config_.set_flag("norm_topk_prob", true);
    }
    if (architecture == "olmo2" && own_.is_enabled("attention.sliding_window")) {
      config_.set("model_type", "olmo3");
      split_rope(rope, own_.number("rope.freq_base", 1e4));
    }
    return Config::of(config_.json(), origin_);
  }

 private:
  static Config own_keys(const Model& model) {
    const std::string& start = model.key_start();
    Section own;
    for (const auto& [key, value, position] : *model.metadata().as<Json::Object>()) {
      if (key.starts_with(start)) own.set(key.substr(start.size()), value);
    }
    return Config::of(own.json(), model.path().string());
  }

  const char* model_type() const {
    std::string names;
    for (const auto& [architecture, type] : kModelTypes) {
      if (model_->architecture() == architecture) return type;
      names += concat(names.empty() ? "" : ", ", architecture);
    }
    throw ModelError(concat(origin_, " has the architecture ", excerpt(model_->architecture()),
                            ", which kvfork does not implement. Choose one of ", names, "."));
  }

  void refuse_unknown_arithmetic() const {
    const auto refuse = [&](std::string_view what) {
      throw ModelError(concat(origin_, " asks for ", what,
                              ", which kvfork does not implement. Choose another model."));
    };
    for (const char* key : {"attention.clamp_kqv", "attention.max_alibi_bias", "rope.scaling.alpha",
                            "rope.scaling.yarn_log_multiplier"}) {
      if (own_.is_enabled(key)) refuse(key);
    }
    if (own_.number("rope.scaling.yarn_ext_factor", 1) != 1) refuse("a yarn_ext_factor");
    if (model_->metadata().find("prism.hadamard.version") != nullptr) refuse("rotated weights");
    const std::string& architecture = model_->architecture();
    if (architecture == "llama" && own_.is_enabled("expert_count")) refuse("Mixtral's experts");
    if (architecture == "gemma4" && model_->find("rope_freqs.weight") == nullptr) {
      refuse("Gemma 4 without rope_freqs");
    }
    if (architecture == "granite" && !own_.flag("rope.scaling.finetuned", true)) {
      refuse("Granite without RoPE");
    }
  }

  void copy(std::span<const Renaming> keys, Section& to) const {
    for (const auto& [key, name] : keys) {
      const Json* value = model_->metadata().find(model_->key_start() + key);
      if (value != nullptr) to.set(name, *value);
    }
  }

  const FileTensor* in_layer(std::size_t layer, const char* name) const {
    return model_->find(concat("blk.", layer, ".", name));
  }
  const FileTensor* in_any_layer(const char* name) const {
    for (std::size_t layer = 0; layer < layers_; ++layer) {
      if (const FileTensor* found = in_layer(layer, name)) return found;
    }
    return nullptr;
  }

  template <typename Describe>
  Json by_layer(const Describe& describe) const {
    Json::Array items;
    for (std::size_t layer = 0; layer < layers_; ++layer)
      items.push_back({std::string(describe(layer))});
    return {std::move(items)};
  }

  // A size may be a list by layer, with 0 where it does not apply.
  std::size_t greatest(const std::string& key, std::size_t fallback) const {
    const std::vector<std::int64_t> sizes = own_.integers(key);
    return sizes.empty() ? fallback : std::max<std::int64_t>(std::ranges::max(sizes), 0);
  }

  void read_sizes() {
    // The last blocks may be there only to draft.
    const double blocks = own_.number_in("block_count", {1, Config::kMaxListItems});
    layers_ = static_cast<std::size_t>(blocks -
                                       own_.number_in("nextn_predict_layers", {0, blocks - 1}, 0));
    config_.set("num_hidden_layers", layers_);
    const std::size_t heads = greatest("attention.head_count", 0);
    config_.set("num_attention_heads", heads);
    config_.set("num_key_value_heads", greatest("attention.head_count_kv", heads));
    head_dim_ = own_.size("attention.key_length",
                          own_.size("embedding_length") / std::max<std::size_t>(heads, 1));
    config_.set("head_dim", head_dim_);

    const FileTensor* embeddings = model_->find("token_embd.weight");
    if (embeddings == nullptr) {
      throw ModelError(concat(origin_, " has no token_embd.weight, so it is not a whole model. ",
                              "Download the model's own GGUF file."));
    }
    config_.set("vocab_size", embeddings->rows());
    config_.set_flag("tie_word_embeddings", model_->find("output.weight") == nullptr);
    // The key is not always the MLP's own width.
    const FileTensor* down = in_any_layer("ffn_down.weight");
    const std::size_t inner =
        down != nullptr ? down->columns() : greatest("feed_forward_length", 1);
    for (const char* key : {"intermediate_size", "n_inner"}) config_.set(key, inner);
    config_.set_flag("attention_bias", in_any_layer("attn_output.bias") != nullptr ||
                                           in_any_layer("attn_out.bias") != nullptr);
    config_.set_flag("mlp_bias", in_any_layer("ffn_down.bias") != nullptr);
    if (own_.has("ssm.inner_size")) {
      const std::size_t size = own_.size("ssm.inner_size") / own_.size("ssm.time_step_rank");
      for (const char* key : {"linear_value_head_dim", "mamba_head_dim"}) config_.set(key, size);
    }
  }

  void read_window() {
    const std::size_t window = greatest("attention.sliding_window", 0);
    config_.set("sliding_window", window > 0 ? Json{static_cast<std::int64_t>(window)} : Json());
    // A list by layer, or a period.
    const std::vector<std::int64_t> pattern = own_.integers("attention.sliding_window_pattern");
    if (pattern.empty()) return;
    const auto period = static_cast<std::size_t>(pattern.front());
    config_.set("layer_types", by_layer([&](std::size_t layer) {
                  const bool slides = layer < pattern.size() && pattern.size() >= layers_
                                          ? pattern[layer] != 0
                                          : period == 0 || (layer + 1) % period != 0;
                  return slides ? "sliding_attention" : "full_attention";
                }));
  }

  static Json floats(const FileTensor& tensor) {
    if (tensor.rows() * tensor.columns() > Config::kMaxListItems) return {std::string("too long")};
    Json::Array items;
    for (const float value : read_floats(tensor)) items.push_back({double{value}});
    return {std::move(items)};
  }

  Section read_rope() const {
    Section rope;
    copy(kRopeSettings, rope);
    const std::string type = own_.text("rope.scaling.type", rope.has("factor") ? "linear" : "none");
    rope.set("rope_type", type == "none" ? "default" : type.c_str());
    if (const FileTensor* divisors = model_->find("rope_freqs.weight")) {
      rope.set("rope_freqs", floats(*divisors));
    }
    for (const char* length : {"short", "long"}) {
      const FileTensor* factors = model_->find(concat("rope_factors_", length, ".weight"));
      if (factors == nullptr) continue;
      rope.set("rope_type", "longrope");
      rope.set(concat(length, "_factor"), floats(*factors));
    }
    // The half keeps the product from rounding down.
    const auto width = static_cast<double>(greatest("rope.dimension_count", head_dim_));
    rope.set("partial_rotary_factor", Json{std::min((width + 0.5) / head_dim_, 1.0)});
    return rope;
  }

  // The sliding layers have a plain RoPE.
  void split_rope(const Section& full, double sliding_theta) {
    Section sliding;
    sliding.set("rope_theta", Json{own_.number("rope.freq_base_swa", sliding_theta)});
    Section both;
    both.set("full_attention", full.json());
    both.set("sliding_attention", sliding.json());
    config_.set("rope_parameters", both.json());
  }

  void mend_gemma3(Section& rope) {
    if (!own_.is_enabled("attention.sliding_window")) {
      config_.set("layer_types", by_layer([](std::size_t) { return "full_attention"; }));
    }
    // Ollama's own conversions lack the stretch of 4B, 12B and 27B, and wrongly give 1B a cap.
    if (own_.has("vision.block_count") && !rope.has("factor")) {
      rope.set("rope_type", "linear");
      rope.set("factor", Json{8.0});
    }
    if (own_.has("rope.global.freq_base")) config_.set("final_logit_softcapping", Json());
  }

  void read_gemma(const Section& rope) {
    const std::string& architecture = model_->architecture();
    const bool is_27b = layers_ == (architecture == "gemma2" ? 46 : 62);
    const std::size_t heads = std::max<std::size_t>(greatest("attention.head_count", 1), 1);
    config_.set("query_pre_attn_scalar",
                is_27b ? own_.size("embedding_length") / heads : head_dim_);
    if (architecture != "gemma2") split_rope(rope, own_.number("rope.local.freq_base", 1e4));
    if (architecture != "gemma4") return;

    const std::vector<std::int64_t> slides = own_.integers("attention.sliding_window_pattern");
    const std::vector<std::int64_t> key_heads = own_.integers("attention.head_count_kv");
    Section layers;
    for (std::size_t layer = 0; layer < std::min(layers_, slides.size()); ++layer) {
      Section own;
      own.set("head_dim", slides[layer] != 0 ? own_.size("attention.key_length_swa") : head_dim_);
      if (layer < key_heads.size()) own.set("num_key_value_heads", Json{key_heads[layer]});
      layers.set(concat(layer), own.json());
      if (in_layer(layer, "attn_k.weight") != nullptr &&
          in_layer(layer, "attn_v.weight") == nullptr) {
        config_.set_flag("attention_k_eq_v", true);
      }
    }
    config_.set("per_layer_config", layers.json());
    const FileTensor* first = in_any_layer("ffn_down.weight");
    const FileTensor* last = in_layer(layers_ - 1, "ffn_down.weight");
    config_.set_flag("use_double_wide_mlp", last != nullptr && last->columns() > first->columns());
    config_.set_flag("enable_moe_block", in_any_layer("ffn_gate_inp.weight") != nullptr);
    if (const FileTensor* table = model_->find("per_layer_token_embd.weight")) {
      config_.set("vocab_size_per_layer_input", table->rows());
    }
  }

  void read_qwen3_5() {
    config_.set("layer_types", by_layer([&](std::size_t layer) {
                  return in_layer(layer, "ssm_a") != nullptr ? "linear_attention"
                                                             : "full_attention";
                }));
    // Moving the heads back would cut the blocks of the projection that follows them.
    config_.set_flag("key_heads_take_turns", own_.flag("ssm.v_head_reordered", true));
  }

  void read_nemotron() {
    config_.set("layer_types", by_layer([&](std::size_t layer) {
                  if (in_layer(layer, "ssm_a") != nullptr) return "mamba";
                  if (in_layer(layer, "attn_output.weight") != nullptr) return "attention";
                  return in_layer(layer, "ffn_gate_inp.weight") != nullptr ? "moe" : "mlp";
                }));
    config_.set_flag("use_conv_bias", in_any_layer("ssm_conv1d.bias") != nullptr);
  }

  void read_lfm2() {
    config_.set("layer_types", by_layer([&](std::size_t layer) {
                  return in_layer(layer, "shortconv.conv.weight") != nullptr ? "conv"
                                                                             : "full_attention";
                }));
    config_.set_flag("block_auto_adjust_ff_dim", false);
  }

  const Model* model_;
  Config own_;  // The architecture's keys, without that start.
  std::string origin_;
  Section config_;
  std::size_t layers_ = 0;
  std::size_t head_dim_ = 0;
};

}  // namespace

Config Model::config() const { return Translation(*this).run(); }

}  // namespace kvfork::gguf
