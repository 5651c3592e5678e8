#include "model/multimodal.h"

#include <string>

#include "base/text.h"

namespace kvfork {

std::optional<Config> text_part(const Config& file) {
  const std::string type = file.text("model_type", "");
  if (type != "gemma3" && type != "gemma4" && type != "qwen3_5" && type != "qwen3_5_moe") {
    return std::nullopt;
  }
  const Config defaults =
      Config::parse(concat(R"({"model_type": ")", type, R"(_text"})"), file.origin());
  return file.section("text_config").value_or(defaults).with_defaults(defaults);
}

void unwrap(TensorNames& names) {
  names.add_spelling("model.", "model.language_model.");
  names.add_spelling("model.", "language_model.model.");
  names.add_spelling("model.", "language_model.");
  names.add_spelling("lm_head", "language_model.lm_head");
  for (const char* encoder : {"vision_tower", "multi_modal_projector", "embed_vision", "visual",
                              "audio_tower", "embed_audio"}) {
    names.ignore_module(encoder);
  }
}

}  // namespace kvfork
