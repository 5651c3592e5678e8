// A model in GGUF, shown as transformers would have saved it, so that the families load it like any
// other. Every fault is a ModelError.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "formats/checkpoint.h"
#include "formats/config.h"
#include "formats/file_tensor.h"
#include "formats/json.h"

namespace kvfork::gguf {

class Model {
 public:
  // A whole file, or any part of a split one.
  explicit Model(const std::filesystem::path& path);

  // It has the end tokens and the generation settings too.
  Config config() const;
  // Undoes what llama.cpp's converter did to names, to shapes and to the order of rows.
  Checkpoint checkpoint(const Config& config) const;
  // The keys under "tokenizer.", without that start, as a JSON object.
  std::string tokenizer() const;
  // A list of ids, not yet checked.
  Json end_tokens() const;

  const std::filesystem::path& path() const { return path_; }
  const std::string& architecture() const { return architecture_; }
  // That of the architecture's own keys.
  const std::string& key_start() const { return key_start_; }
  const Json& metadata() const { return metadata_; }
  // By GGUF's own name. Null if there is none.
  const FileTensor* find(const std::string& name) const;

 private:
  std::filesystem::path path_;
  Json metadata_;
  std::string architecture_;
  std::string key_start_;
  std::map<std::string, std::shared_ptr<const FileTensor>> tensors_;
};

}  // namespace kvfork::gguf
