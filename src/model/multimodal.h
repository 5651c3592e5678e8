// Checkpoints that wrap a language model in encoders of images and sound. Only the text part runs.
#pragma once

#include <optional>

#include "formats/config.h"
#include "model/tensor_names.h"

namespace kvfork {

// The language model's own config, if `file` is that of such a wrapper.
std::optional<Config> text_part(const Config& file);

// Has `names` find the language model's tensors, and pass over the encoders'.
void unwrap(TensorNames& names);

}  // namespace kvfork
