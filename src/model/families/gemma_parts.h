// What Gemma's generations share: a norm on each side of a branch, a GELU gate, and embeddings that
// are scaled up.
#pragma once

#include <cmath>
#include <string_view>

#include "model/families/llama_parts.h"

namespace kvfork {

// `defaults` go before those of all generations.
inline LlamaParts gemma_parts(Loader& loader, std::string_view defaults, float norm_offset) {
  loader.use_defaults(defaults);
  const Config& config = loader.config();
  // Gemma 4 may ask for it among an image's tokens alone.
  const char* key = "use_bidirectional_attention";
  if (config.is_enabled(key) && (!config.is_text(key) || config.text(key) != "vision")) {
    loader.refuse(key, "causal attention");
  }
  return {loader,
          R"({"hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8,
              "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
              "tie_word_embeddings": true})",
          {.activation_key = "hidden_activation",
           .activation = Output::kGeGlu,
           .norm_offset = norm_offset,
           .norm_after_attention = "post_attention_layernorm",
           .mlp_norm = "pre_feedforward_layernorm",
           .norm_after_mlp = "post_feedforward_layernorm"}};
}

inline VocabularyScales gemma_scales(Loader& loader, const LlamaParts& parts) {
  return {.embeddings = static_cast<float>(std::sqrt(parts.dimensions.hidden_size)),
          .logit_cap = loader.cap("final_logit_softcapping")};
}

}  // namespace kvfork
