// Tiny models that between them have every block that Llama lacks.
#pragma once

#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "base/text.h"
#include "support/dice.h"
#include "support/tiny_model.h"

namespace kvfork::testing {

// Its weights are the same with any standard library.
class TinyFamily : public TinyModel {
 public:
  // Experts with biases, sinks, a window and YaRN.
  static TinyModel gpt_oss() {
    TinyFamily model("gpt_oss", 2, {{"num_local_experts", "6"}, {"sliding_window", "45"}});
    model.config["swiglu_limit"] = "1.5";
    for (model.layer_ = 0; model.layer_ < 2; ++model.layer_) {
      model.norms({"input_layernorm", "post_attention_layernorm"});
      model.attention("self_attn.", kHeadDim);
      model.put("self_attn.sinks", {kHeads}, 2);
      model.linear("mlp.router", 6, kWidth);
      model.put("mlp.router.bias", {6}, 0.3F);
      model.put("mlp.experts.gate_up_proj", {6, kWidth, 2 * kInner}, 0.3F);
      model.put("mlp.experts.gate_up_proj_bias", {6, 2 * kInner}, 0.3F);
      model.put("mlp.experts.down_proj", {6, kInner, kWidth}, 0.3F);
      model.put("mlp.experts.down_proj_bias", {6, kWidth}, 0.3F);
    }
    return model.with_ends("embed_tokens", "norm");
  }

  // Layers of two shapes, of which the last two borrow their keys, and capped logits.
  static TinyModel gemma4() {
    TinyFamily model("gemma4_text", 4,
                     {{"layer_types", R"(["sliding_attention", "full_attention",
                                          "sliding_attention", "full_attention"])"},
                      {"sliding_window", "45"},
                      {"global_head_dim", "24"},
                      {"num_kv_shared_layers", "2"},
                      {"vocab_size_per_layer_input", "83"},
                      {"hidden_size_per_layer_input", "6"},
                      {"final_logit_softcapping", "3"}});
    for (model.layer_ = 0; model.layer_ < 4; ++model.layer_) {
      const std::size_t head_dim = model.layer_ % 2 == 0 ? kHeadDim : 24;
      model.norms({"input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm",
                   "post_feedforward_layernorm", "post_per_layer_input_norm"});
      model.attention("self_attn.", head_dim);
      model.norms({"self_attn.q_norm", "self_attn.k_norm"}, head_dim);
      model.mlp({"mlp.gate_proj", "mlp.up_proj"}, "mlp.down_proj");
      model.linear("per_layer_input_gate", 6, kWidth);
      model.linear("per_layer_projection", kWidth, 6);
      model.put("layer_scalar", {1}, 0.2F, 0.8F);
    }
    model.put_at("model.embed_tokens_per_layer.weight", {kVocabSize, 24}, 0.5F);
    model.put_at("model.per_layer_model_projection.weight", {24, kWidth}, 0.3F);
    model.put_at("model.per_layer_projection_norm.weight", {6}, 0.1F, 1);
    return model.with_ends("embed_tokens", "norm");
  }

  // Its snapshots take one page, and so come every 256 tokens.
  static TinyModel lfm2() {
    TinyFamily model("lfm2", 3, {{"full_attn_idxs", "[1]"}, {"block_auto_adjust_ff_dim", "false"}});
    for (model.layer_ = 0; model.layer_ < 3; ++model.layer_) {
      model.norms({"operator_norm", "ffn_norm"});
      model.mlp({"feed_forward.w1", "feed_forward.w3"}, "feed_forward.w2");
      if (model.layer_ == 1) {
        model.attention("self_attn.", kHeadDim, "out_proj");
        model.norms({"self_attn.q_layernorm", "self_attn.k_layernorm"}, kHeadDim);
        continue;
      }
      model.linear("conv.in_proj", 3 * kWidth, kWidth);
      model.put("conv.conv.weight", {kWidth, 1, 3}, 0.8F);
      model.linear("conv.out_proj", kWidth, kWidth);
    }
    return model.with_ends("embed_tokens", "embedding_norm");
  }

  // DeltaNet, with heads of a ragged width and snapshots of several pages, and a shared expert.
  static TinyModel qwen3_5_moe() {
    TinyFamily model("qwen3_5_moe_text", 3,
                     {{"full_attention_interval", "2"},
                      {"linear_num_key_heads", "2"},
                      {"linear_num_value_heads", "4"},
                      {"linear_key_head_dim", "12"},
                      {"linear_value_head_dim", "20"},
                      {"num_experts", "4"},
                      {"shared_expert_intermediate_size", std::to_string(kInner)}});
    for (model.layer_ = 0; model.layer_ < 3; ++model.layer_) {
      model.norms({"input_layernorm", "post_attention_layernorm"}, kWidth, 0);
      model.linear("mlp.gate", 4, kWidth);
      model.put("mlp.experts.gate_up_proj", {4, 2 * kInner, kWidth}, 0.3F);
      model.put("mlp.experts.down_proj", {4, kWidth, kInner}, 0.3F);
      model.mlp({"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"},
                "mlp.shared_expert.down_proj");
      model.linear("mlp.shared_expert_gate", 1, kWidth);
      if (model.layer_ == 1) {
        model.attention("self_attn.", kHeadDim);
        model.linear("self_attn.q_proj", 2 * kHeads * kHeadDim, kWidth);
        model.norms({"self_attn.q_norm", "self_attn.k_norm"}, kHeadDim, 0);
        continue;
      }
      model.recurrence("linear_attn.", 128);
      for (const auto& [name, outputs] : {std::pair{"qkv", 128}, {"z", 80}, {"b", 4}, {"a", 4}}) {
        model.linear(concat("linear_attn.in_proj_", name), outputs, kWidth);
      }
      model.norms({"linear_attn.norm"}, 20);
    }
    return model.with_ends("embed_tokens", "norm");
  }

  // Mamba-2, and experts that are chosen by group.
  static TinyModel nemotron_h() {
    TinyFamily model("nemotron_h", 4,
                     {{"hybrid_override_pattern", R"("M*EM")"},
                      {"mamba_num_heads", "4"},
                      {"mamba_head_dim", "20"},
                      {"n_groups", "2"},
                      {"ssm_state_size", "6"},
                      {"n_routed_experts", "6"},
                      {"n_group", "3"},
                      {"topk_group", "2"},
                      {"moe_shared_expert_intermediate_size", std::to_string(kInner)}});
    for (model.layer_ = 0; model.layer_ < 4; ++model.layer_) {
      model.norms({"norm"});
      if (model.layer_ == 1) {
        model.attention("mixer.", kHeadDim);
      } else if (model.layer_ == 2) {
        model.linear("mixer.gate", 6, kWidth);
        model.put("mixer.gate.e_score_correction_bias", {6}, 0.2F);
        model.put("mixer.experts.up_proj", {6, kInner, kWidth}, 0.3F);
        model.put("mixer.experts.down_proj", {6, kWidth, kInner}, 0.3F);
        model.mlp({"mixer.shared_experts.up_proj"}, "mixer.shared_experts.down_proj");
      } else {
        model.recurrence("mixer.", 104);
        model.linear("mixer.in_proj", 80 + 104 + 4, kWidth);
        model.put("mixer.conv1d.bias", {104}, 0.3F);
        model.put("mixer.D", {4}, 0.5F, 1);
        model.norms({"mixer.norm"}, 80);
      }
    }
    return model.with_ends("embeddings", "norm_f");
  }

  static std::vector<TinyModel> all() {
    return {gpt_oss(), gemma4(), lfm2(), qwen3_5_moe(), nemotron_h()};
  }

 private:
  static constexpr std::size_t kWidth = 40;
  static constexpr std::size_t kInner = 24;
  static constexpr std::size_t kHeads = 4;
  static constexpr std::size_t kHeadDim = 10;

  TinyFamily(const std::string& type, std::size_t layers, std::map<std::string, std::string> own)
      : TinyModel(type) {
    config.merge(own);
    set({{"hidden_size", kWidth},
         {"intermediate_size", kInner},
         {"moe_intermediate_size", kInner},
         {"num_experts_per_tok", 2},
         {"num_attention_heads", kHeads},
         {"num_key_value_heads", kHeads / 2},
         {"head_dim", kHeadDim},
         {"num_hidden_layers", layers},
         {"max_position_embeddings", kContextLength}});
    config["attention_bias"] = "false";
  }

  void put_at(const std::string& name, const std::vector<std::size_t>& shape, float spread,
              float centre = 0) {
    const std::size_t count =
        std::reduce(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
    tensors[name] = {shape, dice_.floats(count, spread, centre)};
  }
  void put(const std::string& name, const std::vector<std::size_t>& shape, float spread,
           float centre = 0) {
    put_at(concat("model.layers.", layer_, ".", name), shape, spread, centre);
  }
  void linear(const std::string& name, std::size_t outputs, std::size_t inputs) {
    put(name + ".weight", {outputs, inputs}, spread_for(inputs));
  }
  void norms(std::initializer_list<const char*> names, std::size_t width = kWidth,
             float centre = 1) {
    for (const char* name : names) put(concat(name, ".weight"), {width}, 0.1F, centre);
  }
  void attention(const std::string& at, std::size_t head_dim, const char* out = "o_proj") {
    linear(at + "q_proj", kHeads * head_dim, kWidth);
    linear(at + "k_proj", kHeads / 2 * head_dim, kWidth);
    linear(at + "v_proj", kHeads / 2 * head_dim, kWidth);
    linear(at + out, kWidth, kHeads * head_dim);
  }
  void mlp(std::initializer_list<const char*> ups, const char* down) {
    for (const char* up : ups) linear(up, kInner, kWidth);
    linear(down, kWidth, kInner);
  }
  // Of 4 heads of 20. The slowest remembers hundreds of tokens.
  void recurrence(const std::string& at, std::size_t channels) {
    put(at + "conv1d.weight", {channels, 1, 4}, 0.8F);
    put(at + "dt_bias", {4}, 0.5F);
    tensors[concat("model.layers.", layer_, ".", at, "A_log")] = {{4}, {-6, -4, -2, 0}};
    linear(at + "out_proj", kWidth, 80);
  }
  TinyModel with_ends(const char* embeddings, const char* norm) {
    put_at(concat("model.", embeddings, ".weight"), {kVocabSize, kWidth}, 1);
    put_at(concat("model.", norm, ".weight"), {kWidth}, 0.1F, 1);
    put_at("lm_head.weight", {kVocabSize, kWidth}, spread_for(kWidth));
    return static_cast<const TinyModel&>(*this);
  }

  Dice dice_{1};
  std::size_t layer_ = 0;  // Where put() goes.
};

}  // namespace kvfork::testing
