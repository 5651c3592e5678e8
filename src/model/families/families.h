// The model families. Each has a file of its own, which turns a config and a checkpoint into
// blocks.
#pragma once

#include "formats/config.h"
#include "model/loader.h"
#include "model/transformer.h"

namespace kvfork {

Transformer build_gpt2(Loader& loader);
Transformer build_gpt_neox(Loader& loader);
Transformer build_llama(Loader& loader);
Transformer build_mistral(Loader& loader);
Transformer build_qwen2(Loader& loader);
Transformer build_qwen3(Loader& loader);

struct Family {
  const char* name;  // The config's model_type.
  Transformer (*build)(Loader&);
};

// Throws a ModelError that lists the families, or names a setting that none of them has.
const Family& family_of(const Config& config);

}  // namespace kvfork
