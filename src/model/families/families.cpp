#include "model/families/families.h"

#include <array>
#include <string>
#include <string_view>

#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"
#include "model/multimodal.h"

namespace kvfork {
namespace {

// gpt-oss's MXFP4 shows in its tensors.
void refuse_quantisation(const Config& config) {
  if (!config.is_enabled("quantization_config")) return;
  const std::string method = config.section("quantization_config")->text("quant_method", "");
  if (method == "mxfp4" && config.text("model_type") == "gpt_oss") return;
  throw ModelError(
      concat(config.origin(), " has a quantization_config",
             method.empty() ? "" : " for " + excerpt(method), ", whose weights kvfork ",
             "does not read. Use a GGUF file of the model, such as its Q4_K_M, or the ",
             "model that it was made from."));
}

// transformers reads these whatever the family.
void refuse_general_settings(const Config& config) {
  refuse_quantisation(config);
  if (!config.flag("is_causal", true)) {
    throw ModelError(concat(config.origin(),
                            " sets is_causal to false, so that a token sees those ",
                            "after it, and no prefix can be shared. Choose a causal model."));
  }
  for (const char* key : {"attribute_map", "configuration_files", "is_encoder_decoder",
                          "kv_sharing_modes", "per_layer_config"}) {
    if (!config.is_enabled(key)) continue;
    if (std::string_view(key) == "per_layer_config" && config.text("model_type") == "gemma4_text")
      continue;
    throw ModelError(concat(config.origin(), " sets ", key, ", which kvfork does not implement. ",
                            "Choose another model, or run this one in transformers."));
  }
}

}  // namespace

const Family& family_of(const Config& file) {
  const Config config = text_part(file).value_or(file);
  static constexpr auto kFamilies = std::to_array<Family>({
      {"gemma2", build_gemma2},
      {"gemma3_text", build_gemma3},
      {"gemma4_text", build_gemma4},
      {"gpt2", build_gpt2},
      {"gpt_neox", build_gpt_neox},
      {"gpt_oss", build_gpt_oss},
      {"granite", build_granite},
      {"granitemoehybrid", build_granite_hybrid},
      {"lfm2", build_lfm2},
      {"llama", build_llama},
      {"mistral", build_mistral},
      {"nemotron_h", build_nemotron_h},
      {"olmo2", build_olmo2},
      {"olmo3", build_olmo3},
      {"opt", build_opt},
      {"phi3", build_phi3},
      {"qwen2", build_qwen2},
      {"qwen3", build_qwen3},
      {"qwen3_5_text", build_qwen3_5},
      {"qwen3_5_moe_text", build_qwen3_5_moe},
      {"qwen3_moe", build_qwen3_moe},
      {"smollm3", build_smollm3},
  });
  const std::string type = config.text("model_type");
  std::string names;
  for (const Family& family : kFamilies) {
    if (type == family.name) {
      refuse_general_settings(file);
      refuse_general_settings(config);
      return family;
    }
    names += concat(names.empty() ? "" : ", ", family.name);
  }
  throw ModelError(concat(config.origin(), " describes the architecture ", excerpt(type),
                          ", which kvfork does not implement. Choose a model of type ", names,
                          "."));
}

}  // namespace kvfork
