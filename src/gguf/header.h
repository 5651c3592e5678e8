// The GGUF container: typed keys, a list of tensors, then their data. A fault in the bytes is a
// FormatError, and a sound file that kvfork cannot run a ModelError.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "formats/file.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "tensor/element.h"

namespace kvfork::gguf {

struct Header {
  struct Tensor {
    TensorEntry entry;  // Its shape has the outermost side first, unlike the file's.
    Element element;
  };

  // Every tensor lies within the file, and overlaps no other. `path` is for messages.
  static Header read(const File& file, const std::filesystem::path& path);

  Json metadata;  // An object. The booleans of a list are 0 and 1.
  std::vector<Tensor> tensors;
  std::uint64_t data_start = 0;
};

}  // namespace kvfork::gguf
