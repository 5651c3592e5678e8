#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "adapters/lora.h"
#include "formats/checkpoint.h"
#include "formats/config.h"
#include "gguf/model.h"

namespace kvfork {

// A folder as transformers writes it, or a GGUF file. Only the config is read at once.
class ModelFiles {
 public:
  explicit ModelFiles(const std::filesystem::path& path);

  const Config& config() const { return config_; }
  Config generation_config() const;
  Checkpoint checkpoint() const;
  // The adapter that was asked for, or else one in the model's folder, or null.
  std::unique_ptr<Lora> lora(const std::optional<std::filesystem::path>& adapter) const;
  std::uint64_t tokenizer_hash() const;
  // The folder's or the file's own.
  std::string name() const;

 private:
  std::filesystem::path path_;
  std::optional<gguf::Model> gguf_;
  Config config_;
};

}  // namespace kvfork
