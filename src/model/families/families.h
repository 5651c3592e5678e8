// The model families. Each has a file of its own, which turns a config and a checkpoint into
// blocks.
#pragma once

#include "formats/config.h"
#include "model/loader.h"
#include "model/transformer.h"

namespace kvfork {

Transformer build_gemma2(Loader& loader);
Transformer build_gemma3(Loader& loader);
Transformer build_gemma4(Loader& loader);
Transformer build_gpt2(Loader& loader);
Transformer build_gpt_neox(Loader& loader);
Transformer build_gpt_oss(Loader& loader);
Transformer build_granite(Loader& loader);
Transformer build_granite_hybrid(Loader& loader);
Transformer build_lfm2(Loader& loader);
Transformer build_llama(Loader& loader);
Transformer build_mistral(Loader& loader);
Transformer build_nemotron_h(Loader& loader);
Transformer build_olmo2(Loader& loader);
Transformer build_olmo3(Loader& loader);
Transformer build_opt(Loader& loader);
Transformer build_phi3(Loader& loader);
Transformer build_qwen2(Loader& loader);
Transformer build_qwen3(Loader& loader);
Transformer build_qwen3_5(Loader& loader);
Transformer build_qwen3_5_moe(Loader& loader);
Transformer build_qwen3_moe(Loader& loader);
Transformer build_smollm3(Loader& loader);

struct Family {
  const char* name;  // The config's model_type.
  Transformer (*build)(Loader&);
};

// Throws a ModelError that lists the families, or names a setting that none of them has.
const Family& family_of(const Config& file);

}  // namespace kvfork
