#include "model/families.h"

#include <array>
#include <string>

#include "base/text.h"
#include "formats/json.h"
#include "kvfork/error.h"

namespace kvfork {

const Family& family_of(const Config& config) {
  static constexpr std::array<Family, 5> kFamilies = {{{"gpt2", build_gpt2},
                                                       {"llama", build_llama},
                                                       {"mistral", build_mistral},
                                                       {"qwen2", build_qwen2},
                                                       {"qwen3", build_qwen3}}};
  if (config.is_enabled("quantization_config")) {
    throw ModelError(concat(config.origin(), " has a quantization_config. kvfork reads weights in ",
                            "float32, float16 or bfloat16: use the model that it was made from."));
  }
  const std::string type = config.text("model_type");
  std::string names;
  for (const Family& family : kFamilies) {
    if (type == family.name) return family;
    names += concat(names.empty() ? "" : ", ", family.name);
  }
  throw ModelError(concat(config.origin(), " describes the architecture ", excerpt(type),
                          ", which kvfork does not implement. Choose a model of type ", names,
                          "."));
}

}  // namespace kvfork
