// Model folders with random weights, small enough to run thousands of tokens in milliseconds.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "kvfork/kvfork.h"
#include "support/safetensors_writer.h"
#include "support/temp_folder.h"

namespace kvfork::testing {

// A test may change the settings and the tensors before it calls write().
class TinyModel {
 public:
  static constexpr Token kVocabSize = 83;
  static constexpr Token kEndToken = 0;
  static constexpr std::size_t kContextLength = 768;

  struct Tensor {
    std::vector<std::size_t> shape;
    std::vector<float> values;
  };

  // No width is a multiple of 16.
  static TinyModel gpt2() {
    constexpr std::size_t kWidth = 36;
    constexpr std::size_t kInner = 52;
    TinyModel model("gpt2");
    model.set({{"n_embd", kWidth}, {"n_inner", kInner}, {"n_head", 3}, {"n_layer", kLayers}});
    model.set({{"n_positions", kContextLength}});
    model.add("transformer.wte.weight", {kVocabSize, kWidth}, 0.5F);
    model.add("transformer.wpe.weight", {kContextLength, kWidth}, 0.3F);
    const auto norm = [&](const std::string& name) {
      model.add(name + ".weight", {kWidth}, 0.1F, 1);
      model.add(name + ".bias", {kWidth}, 0.1F);
    };
    const auto conv1d = [&](const std::string& name, std::size_t in, std::size_t out) {
      model.add(name + ".weight", {in, out}, spread_for(in));
      model.add(name + ".bias", {out}, 0.1F);
    };
    for (std::size_t layer = 0; layer < kLayers; ++layer) {
      const std::string at = concat("transformer.h.", layer, ".");
      norm(at + "ln_1");
      conv1d(at + "attn.c_attn", kWidth, 3 * kWidth);
      conv1d(at + "attn.c_proj", kWidth, kWidth);
      norm(at + "ln_2");
      conv1d(at + "mlp.c_fc", kWidth, kInner);
      conv1d(at + "mlp.c_proj", kInner, kWidth);
    }
    norm("transformer.ln_f");
    return model;
  }

  // Six numbers of each head's twelve rotate.
  static TinyModel gpt_neox() {
    constexpr std::size_t kWidth = 36;
    constexpr std::size_t kInner = 52;
    TinyModel model("gpt_neox");
    model.set({{"hidden_size", kWidth},
               {"intermediate_size", kInner},
               {"num_attention_heads", 3},
               {"num_hidden_layers", kLayers},
               {"max_position_embeddings", kContextLength}});
    model.config["rotary_pct"] = "0.5";
    const auto module = [&](const std::string& name, std::vector<std::size_t> shape) {
      const bool is_norm = shape.size() == 1;
      model.add(name + ".bias", {shape[0]}, 0.1F);
      const float spread = is_norm ? 0.1F : spread_for(shape[1]);
      model.add(name + ".weight", std::move(shape), spread, is_norm ? 1 : 0);
    };
    model.add("gpt_neox.embed_in.weight", {kVocabSize, kWidth}, 1);
    for (std::size_t layer = 0; layer < kLayers; ++layer) {
      const std::string at = concat("gpt_neox.layers.", layer, ".");
      module(at + "input_layernorm", {kWidth});
      module(at + "attention.query_key_value", {3 * kWidth, kWidth});
      module(at + "attention.dense", {kWidth, kWidth});
      module(at + "post_attention_layernorm", {kWidth});
      module(at + "mlp.dense_h_to_4h", {kInner, kWidth});
      module(at + "mlp.dense_4h_to_h", {kWidth, kInner});
    }
    module("gpt_neox.final_layer_norm", {kWidth});
    model.add("embed_out.weight", {kVocabSize, kWidth}, spread_for(kWidth));
    return model;
  }

  // Two query heads share each key head, and no width is a multiple of 16.
  static TinyModel llama() { return llama_shaped("llama", 40, 4, 2, 10); }

  // Its window ends within a page.
  static TinyModel mistral() {
    TinyModel model = llama_shaped("mistral", 64, 2, 1, 32);
    model.set({{"sliding_window", 77}});
    return model;
  }

  // Only its second layer has a window.
  static TinyModel qwen2() {
    TinyModel model = llama_shaped("qwen2", 42, 7, 1, 6);
    model.config["use_sliding_window"] = "true";
    model.set({{"sliding_window", 40}, {"max_window_layers", 1}});
    model.add_to_attention("q_proj.bias", 42, 0);
    model.add_to_attention("k_proj.bias", 6, 0);
    model.add_to_attention("v_proj.bias", 6, 0);
    return model;
  }

  // Its heads together are wider than its hidden state, and its embeddings are tied.
  static TinyModel qwen3() {
    TinyModel model = llama_shaped("qwen3", 44, 3, 1, 24);
    model.set({{"head_dim", 24}});
    model.add_to_attention("q_norm.weight", 24, 1);
    model.add_to_attention("k_norm.weight", 24, 1);
    model.config["tie_word_embeddings"] = "true";
    model.tensors["model.embed_tokens.weight"] = model.tensors.extract("lm_head.weight").mapped();
    return model;
  }

  std::string json() const {
    std::string text;
    for (const auto& [key, value] : config) {
      text += concat(text.empty() ? "{" : ", ", "\"", key, "\": ", value);
    }
    return text + "}";
  }

  void write(const std::filesystem::path& folder) const {
    std::filesystem::create_directories(folder);
    write_file(folder / "config.json", json());
    SafetensorsWriter writer;
    for (const auto& [name, tensor] : tensors) writer.add(name, tensor.shape, tensor.values);
    writer.write(folder / "model.safetensors");
  }

  std::map<std::string, std::string> config;  // The values are JSON.
  std::map<std::string, Tensor> tensors;

 protected:
  static constexpr std::size_t kLayers = 2;

  explicit TinyModel(const std::string& type) {
    config["model_type"] = concat("\"", type, "\"");
    set({{"vocab_size", kVocabSize}, {"eos_token_id", kEndToken}});
  }

  static TinyModel llama_shaped(const std::string& type, std::size_t width, std::size_t heads,
                                std::size_t kv_heads, std::size_t head_dim) {
    constexpr std::size_t kInner = 56;
    TinyModel model(type);
    model.set({{"hidden_size", width},
               {"intermediate_size", kInner},
               {"num_attention_heads", heads},
               {"num_key_value_heads", kv_heads},
               {"num_hidden_layers", kLayers},
               {"max_position_embeddings", kContextLength}});
    const auto norm = [&](const std::string& name) {
      model.add(name + ".weight", {width}, 0.1F, 1);
    };
    const auto linear = [&](const std::string& name, std::size_t in, std::size_t out) {
      model.add(name + ".weight", {out, in}, spread_for(in));
    };
    model.add("model.embed_tokens.weight", {kVocabSize, width}, 1);
    for (std::size_t layer = 0; layer < kLayers; ++layer) {
      const std::string at = concat("model.layers.", layer, ".");
      norm(at + "input_layernorm");
      linear(at + "self_attn.q_proj", width, heads * head_dim);
      linear(at + "self_attn.k_proj", width, kv_heads * head_dim);
      linear(at + "self_attn.v_proj", width, kv_heads * head_dim);
      linear(at + "self_attn.o_proj", heads * head_dim, width);
      norm(at + "post_attention_layernorm");
      linear(at + "mlp.gate_proj", width, kInner);
      linear(at + "mlp.up_proj", width, kInner);
      linear(at + "mlp.down_proj", kInner, width);
    }
    norm("model.norm");
    linear("lm_head", width, kVocabSize);
    return model;
  }

  // Keeps a product's outputs about as large as its inputs.
  static float spread_for(std::size_t inputs) { return 2 / std::sqrt(static_cast<float>(inputs)); }

  void set(const std::map<std::string, std::size_t>& sizes) {
    for (const auto& [key, size] : sizes) config[key] = std::to_string(size);
  }

  void add(const std::string& name, std::vector<std::size_t> shape, float spread, float mean = 0) {
    std::vector<float> values(shape.size() == 1 ? shape[0] : shape[0] * shape[1]);
    std::uniform_real_distribution<float> draw(mean - spread, mean + spread);
    std::ranges::generate(values, [&] { return draw(random_); });
    tensors[name] = {std::move(shape), std::move(values)};
  }

  void add_to_attention(const std::string& name, std::size_t size, float mean) {
    for (std::size_t layer = 0; layer < kLayers; ++layer) {
      add(concat("model.layers.", layer, ".self_attn.", name), {size}, 0.3F, mean);
    }
  }

 private:
  std::mt19937 random_{1};
};

// None of them is the end token.
inline std::vector<Token> random_tokens(std::size_t count, std::uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens)
    token = 1 + static_cast<Token>(random() % (TinyModel::kVocabSize - 1));
  return tokens;
}

inline std::vector<Token> joined(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// What one page of the cache takes of the memory budget. The model must hold nothing.
inline std::size_t page_bytes(Model& model) {
  const Prefix one_token = model.prefix({.tokens = {1}});
  return model.stats().held_kv_bytes - model.info().snapshot_bytes;
}

inline std::vector<float> hidden_of(const Prefix& prefix, const ModelInfo& info) {
  std::vector<float> hidden(prefix.size() * info.hidden_size);
  prefix.copy_hidden(hidden);
  return hidden;
}

inline std::vector<float> keys_values_of(const Prefix& prefix, const ModelInfo& info) {
  std::vector<float> states(2 * info.layers * info.kv_heads * prefix.size() * info.head_dim);
  prefix.copy_keys_values(states);
  return states;
}

}  // namespace kvfork::testing
