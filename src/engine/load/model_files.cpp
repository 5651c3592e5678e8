#include "engine/load/model_files.h"

#include <new>

#include "adapters/peft_folder.h"
#include "base/allocation.h"
#include "base/hash.h"
#include "base/text.h"
#include "formats/json.h"
#include "formats/model_file.h"
#include "kvfork/error.h"
#include "kvfork/model.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxTokenizerBytes = 256'000'000;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::optional<gguf::Model> open_if_file(const fs::path& path) {
  std::error_code ignored;
  if (!is_there(path) || fs::is_directory(path, ignored)) return std::nullopt;
  return gguf::Model(path);
}

Config read_config(const fs::path& folder) {
  if (!is_there(folder / "config.json")) {
    throw ModelError(concat(
        "There is no config.json in ", folder.string(),
        ". Give a folder as transformers' save_pretrained writes it, or a GGUF file itself."));
  }
  Config config = Config::read(folder / "config.json");
  const std::string single = "model.safetensors";
  const std::string named = config.text("transformers_weights", single);
  if (named != single && (named != single + ".index.json" || is_there(folder / single))) {
    throw ModelError(concat(config.origin(), " sets transformers_weights to ", excerpt(named),
                            ", but only the usual names are read. Load the model in transformers "
                            "and call save_pretrained."));
  }
  return config;
}

}  // namespace

ModelFiles::ModelFiles(const fs::path& path)
    : path_(path),
      gguf_(open_if_file(path)),
      config_(gguf_ ? gguf_->config() : read_config(path)) {}

// Older models have these settings in config.json.
Config ModelFiles::generation_config() const {
  const fs::path file = path_ / "generation_config.json";
  return is_there(file) ? Config::read(file) : config_;
}

Checkpoint ModelFiles::checkpoint() const {
  return gguf_ ? gguf_->checkpoint(config_) : Checkpoint::open_folder(path_);
}

std::unique_ptr<Lora> ModelFiles::lora(const std::optional<fs::path>& adapter) const {
  if (adapter) return std::make_unique<Lora>(*adapter);
  try {
    return !gguf_ && peft::has_config(path_) ? std::make_unique<Lora>(path_) : nullptr;
  } catch (const ModelError& error) {
    throw ModelError(concat(error.what(), " An adapter in a model's folder is applied to it: to ",
                            "load the model alone, move adapter_config.json elsewhere."));
  }
}

// In a folder, the first of these sets of files that it has decides how text becomes ids.
std::uint64_t ModelFiles::tokenizer_hash() const {
  if (gguf_) return hash64(gguf_->tokenizer());
  const auto contents = [&](const char* name) {
    std::error_code ignored;
    const bool is_empty = !is_there(path_ / name) || fs::is_empty(path_ / name, ignored);
    return is_empty ? std::string() : read_model_file(path_ / name, kMaxTokenizerBytes);
  };
  if (is_there(path_ / "tokenizer.json")) return hash64(contents("tokenizer.json"));
  return hash64(contents("merges.txt"), hash64(contents("vocab.json")));
}

std::string ModelFiles::name() const {
  return (fs::absolute(path_) / "").lexically_normal().parent_path().filename();
}

std::string gguf_tokenizer(const fs::path& file) try {
  return gguf::Model(file).tokenizer();
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

}  // namespace kvfork
