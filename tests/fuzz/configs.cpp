// config.json by way of each family's builder, generation_config.json, and PEFT's
// adapter_config.json. The weights stay fixed, and fit the seeds.
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "adapters/learned_prefix.h"
#include "harness.h"
#include "loading_backend.h"
#include "model/blocks/attention.h"
#include "model/families/families.h"
#include "model/generation_config.h"
#include "support/tiny_families.h"

namespace kvfork::fuzz {
namespace {

namespace fs = std::filesystem;
using testing::SafetensorsWriter;
using testing::TinyFamily;
using testing::TinyModel;
using testing::write_file;

constexpr char kModel = 'M';
constexpr char kGeneration = 'G';
constexpr char kLora = 'L';
constexpr char kPrefixTuning = 'K';
constexpr char kPromptTuning = 'P';

// Of TinyModel::llama().
StateShape llama_shape() { return {2, 2, 10, 40}; }

TinyModel llama_with(const std::map<std::string, std::size_t>& vectors) {
  TinyModel model = TinyModel::llama();
  for (std::size_t layer = 0; layer < llama_shape().layers.size(); ++layer) {
    for (const auto& [name, size] : vectors) {
      model.tensors[concat("model.layers.", layer, ".self_attn.", name)] = {
          {size}, std::vector<float>(size)};
    }
  }
  return model;
}

// A family that is new starts with Llama's.
const Checkpoint& weights_of(const std::string& family) {
  static const auto by_family = [] {
    const std::map<std::string, TinyModel> models = {
        {"gpt2", TinyModel::gpt2()},
        {"gpt_neox", TinyModel::gpt_neox()},
        {"llama", TinyModel::llama()},
        {"gemma4_text", TinyFamily::gemma4()},
        {"gpt_oss", TinyFamily::gpt_oss()},
        {"lfm2", TinyFamily::lfm2()},
        {"nemotron_h", TinyFamily::nemotron_h()},
        {"qwen3_5_moe_text", TinyFamily::qwen3_5_moe()},
        {"qwen2", llama_with({{"q_proj.bias", 40}, {"k_proj.bias", 20}, {"v_proj.bias", 20}})},
        {"qwen3", llama_with({{"q_norm.weight", 10}, {"k_norm.weight", 10}})}};
    std::map<std::string, Checkpoint> all;
    for (const auto& [name, model] : models) {
      model.write(scratch(name));
      all.emplace(name, Checkpoint::open_folder(scratch(name)));
    }
    return all;
  }();
  return by_family.at(by_family.contains(family) ? family : "llama");
}

void build(const Config& config, Lora* lora) {
  const Family& family = family_of(config);
  Loader plan(config);
  family.build(plan);
  LoadingBackend backend;
  Loader loader(plan, weights_of(family.name), lora, backend, {});
  const Transformer model = family.build(loader);
  for (const auto& block : model.blocks) {
    const auto* attends = dynamic_cast<const AttentionBlock*>(block.get());
    if (attends == nullptr) continue;
    const Attention& attention = attends->attention;
    require(std::isfinite(attention.scale), "attention's scale is finite");
    if (!attention.frequencies) continue;
    for (const float frequency : *attention.frequencies) {
      const auto last = static_cast<float>(model.dimensions.context_length);
      require(std::isfinite(frequency * last), "every position has an angle");
    }
  }
}

std::string llama_config(std::string_view type, std::string_view more) {
  return concat(R"({"model_type":")", type, R"(","vocab_size":83,"hidden_size":40,)",
                R"("intermediate_size":56,"num_hidden_layers":2,"num_attention_heads":4,)",
                R"("num_key_value_heads":2,"head_dim":10,)", more, "}");
}

// A folder with tensors of these shapes, which lacks only its config.
fs::path write_adapter(const char* name,
                       const std::map<std::string, std::vector<std::size_t>>& shapes) {
  SafetensorsWriter writer;
  for (const auto& [tensor, shape] : shapes) {
    writer.add(tensor, shape, std::vector<float>(shape[0] * shape[1], 0.5F));
  }
  fs::create_directory(scratch(name));
  writer.write(scratch(name) / "adapter_model.safetensors");
  return scratch(name);
}

void merge_lora(std::string_view json) {
  static const Config config = Config::parse(llama_config("llama", R"("x":0)"), "config.json");
  static const fs::path folder = write_adapter(
      "lora", {{"base_model.model.model.layers.1.self_attn.v_proj.lora_A.weight", {2, 40}},
               {"base_model.model.model.layers.1.self_attn.v_proj.lora_B.weight", {20, 2}}});
  write_file(folder / "adapter_config.json", json);
  Lora lora(folder);
  build(config, &lora);
  lora.check_all_merged();
}

void read_prefix(char kind, std::string_view json) {
  static const fs::path of_keys = write_adapter("keys", {{"prompt_embeddings", {3, 80}}});
  static const fs::path of_inputs = write_adapter("inputs", {{"prompt_embeddings", {3, 40}}});
  const fs::path& folder = kind == kPrefixTuning ? of_keys : of_inputs;
  write_file(folder / "adapter_config.json", json);
  const LearnedPrefix prefix = read_learned_prefix(folder, llama_shape());
  require(2 * prefix.embeddings.size() + prefix.keys_values.size() == prefix.length * 80,
          "a learned prefix has the model's shape");
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> all = {
      concat(kModel, R"({"model_type":"gpt2","vocab_size":83,"n_positions":768,"n_embd":36,)",
             R"("n_inner":52,"n_layer":2,"n_head":3,"activation_function":"gelu_new",)",
             R"("layer_norm_epsilon":1e-05,"scale_attn_weights":true,"add_cross_attention":false,)",
             R"("scale_attn_by_inverse_layer_idx":true})"),
      concat(kModel, R"({"model_type":"gpt_neox","vocab_size":83,"hidden_size":36,)",
             R"("intermediate_size":52,"num_hidden_layers":2,"num_attention_heads":3,)",
             R"("rotary_pct":0.5,"rotary_emb_base":10000,"use_parallel_residual":true})"),
      kModel + llama_config("llama", R"("rope_theta":5e5,"rope_scaling":{"rope_type":"llama3",
          "factor":32.0,"low_freq_factor":1.0,"high_freq_factor":4.0,
          "original_max_position_embeddings":8192},"max_position_embeddings":131072,
          "attention_bias":false,"mlp_bias":false,"quantization_config":null)"),
      kModel + llama_config("mistral", R"("sliding_window":77,"rms_norm_eps":1e-05,
          "rope_parameters":{"type":"linear","factor":2,"rope_theta":1e4},"hidden_act":"silu")"),
      kModel + llama_config("qwen2", R"("use_sliding_window":true,"max_window_layers":1,
          "tie_word_embeddings":true,"partial_rotary_factor":1.0)"),
      kModel + llama_config("qwen3", R"("use_sliding_window":true,"sliding_window":null,
          "layer_types":["full_attention","sliding_attention"])"),
      concat(
          kGeneration, R"({"eos_token_id":[1,2.0],"max_time":Infinity,"do_sample":true,)",
          R"("suppress_tokens":[3],"bad_words_ids":[[1],[4,5]],"no_repeat_ngram_size":2,"stop_strings":"."})"),
      concat(kLora, R"({"peft_type":"LORA","r":2,"lora_alpha":16,"use_rslora":true,"bias":"none",)",
             R"("init_lora_weights":true,"target_modules":["v_proj"],"loftq_config":{}})"),
      concat(kLora, R"({"peft_type":"LORA","init_lora_weights":"eva","rank_pattern":{"v_proj":2},)",
             R"("alpha_pattern":{"^model\\.(?!x).*\\.\\d{1,2}\\.[a-z_]+\\.(k|v)_proj":4.5}})"),
      concat(kLora, R"({"peft_type":"LORA","r":2,"exclude_modules":".*k_proj",)",
             R"("layers_to_transform":[1],"layers_pattern":"layers"})"),
      concat(kPrefixTuning,
             R"({"peft_type":"PREFIX_TUNING","num_virtual_tokens":3,"num_layers":2,)",
             R"("num_attention_heads":2,"token_dim":20,"num_transformer_submodules":1})"),
      concat(kPromptTuning, R"({"peft_type":"PROMPT_TUNING","num_virtual_tokens":3})")};
  for (const TinyModel& model : TinyFamily::all()) all.push_back(kModel + model.json());
  return all;
}

bool accepts(char kind, std::string_view bytes) {
  if (kind == kPrefixTuning || kind == kPromptTuning) {
    return returns<PrefixError>([&] { read_prefix(kind, bytes); });
  }
  return returns<ModelError>([&] {
    if (kind == kLora) return merge_lora(bytes);
    const Config config = Config::parse(bytes, "config.json");
    read_generation_rules(config, 83);
    if (kind != kGeneration) build(config, nullptr);
  });
}

}  // namespace kvfork::fuzz
