#include "model/families/families.h"

#include <array>
#include <string>

#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

// transformers reads these whatever the family.
void refuse_general_settings(const Config& config) {
  if (config.is_enabled("quantization_config")) {
    throw ModelError(concat(config.origin(), " has a quantization_config. kvfork reads weights in ",
                            "float32, float16 or bfloat16: use the model that it was made from."));
  }
  if (!config.flag("is_causal", true)) {
    throw ModelError(concat(config.origin(),
                            " sets is_causal to false, so that a token sees those ",
                            "after it, and no prefix can be shared. Choose a causal model."));
  }
  for (const char* key : {"attribute_map", "configuration_files", "is_encoder_decoder",
                          "kv_sharing_modes", "per_layer_config"}) {
    if (!config.is_enabled(key)) continue;
    throw ModelError(concat(config.origin(), " sets ", key, ", which kvfork does not implement. ",
                            "Choose another model, or run this one in transformers."));
  }
}

}  // namespace

const Family& family_of(const Config& config) {
  static constexpr auto kFamilies = std::to_array<Family>({
      {"gpt2", build_gpt2},
      {"gpt_neox", build_gpt_neox},
      {"llama", build_llama},
      {"mistral", build_mistral},
      {"qwen2", build_qwen2},
      {"qwen3", build_qwen3},
  });
  const std::string type = config.text("model_type");
  std::string names;
  for (const Family& family : kFamilies) {
    if (type == family.name) {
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
