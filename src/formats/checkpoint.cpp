#include "formats/checkpoint.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "formats/config.h"
#include "formats/folder.h"
#include "formats/json.h"
#include "formats/mxfp4_tensor.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

using Stored = std::vector<std::shared_ptr<const FileTensor>>;

constexpr std::string_view kSingleName = "model.safetensors";
constexpr std::string_view kIndexName = "model.safetensors.index.json";
constexpr std::size_t kMaxShards = 4096;

[[noreturn]] void refuse_index(const Config& index, std::string_view fault) {
  throw ModelError(concat("The index ", index.origin(), " ", fault,
                          ". Download or save the whole model again."));
}

// Judges the name alone: the files of a hub cache are links that do lead out of their folder.
bool stays_in_folder(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::ranges::count(path, fs::path("..")) == 0;
}

Stored open_shards(const fs::path& folder) {
  const Config index = Config::read(folder / kIndexName);
  const std::optional<Config> weight_map = index.section("weight_map");
  std::map<std::string, std::set<std::string>> listed;  // The tensors of each shard.
  for (const std::string& name : weight_map ? weight_map->keys() : std::vector<std::string>()) {
    listed[weight_map->text(name)].insert(name);
    if (listed.size() > kMaxShards) {
      refuse_index(index, concat("names more than ", kMaxShards, " shards"));
    }
  }
  if (listed.empty()) refuse_index(index, "lists no tensors");

  Stored tensors;
  for (auto& [shard, names] : listed) {
    if (!stays_in_folder(shard)) {
      refuse_index(index, concat("names the shard ", excerpt(shard), ", outside its folder"));
    }
    if (!status_of(folder / shard)) {
      refuse_index(index, concat("names the shard ", excerpt(shard), ", which is missing"));
    }
    for (const auto& tensor : FileTensor::open_all(folder / shard)) {
      if (names.erase(tensor->name()) == 0) {
        refuse_index(index, concat("does not put ", excerpt(tensor->name()), " in ", excerpt(shard),
                                   ", which holds it"));
      }
      tensors.push_back(tensor);
    }
    if (!names.empty()) {
      refuse_index(index, concat("puts ", excerpt(*names.begin()), " in ", excerpt(shard),
                                 ", which does not hold it"));
    }
  }
  return tensors;
}

// The way out of a folder that has no weights under the usual names, judged by what it does have.
std::string advise_on(const std::vector<std::string>& names) {
  const auto has = [&](std::string_view start, std::string_view end) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return name.starts_with(start) && name.ends_with(end);
    });
  };
  if (has("adapter_model", "")) return "It holds an adapter: load its base model, with adapter=.";
  if (has("model-", ".safetensors")) return "Its shards lack their index: download it again.";
  if (has("pytorch_model", ".bin") || has("", ".pth")) {
    return "Its weights are PyTorch pickles, which can run code and are not read. Load them in "
           "transformers and call save_pretrained, which writes safetensors.";
  }
  if (has("", ".gguf")) return "It holds GGUF: give that file itself.";
  if (has("", ".safetensors")) return concat("Rename its weight file to ", kSingleName, ".");
  return "Give a folder that save_pretrained wrote, or download the model again.";
}

[[noreturn]] void refuse_folder(const fs::path& folder) {
  std::error_code error;
  const std::vector<std::string> names = names_in(folder, error);
  if (error) {
    throw ModelError(concat("Cannot read the model folder ", folder.string(), ": ", error.message(),
                            ". Give a folder that save_pretrained wrote."));
  }
  throw ModelError(concat("The folder ", folder.string(), " has no ", kSingleName, " or ",
                          kIndexName, ". ", advise_on(names)));
}

Checkpoint::Tensors by_name(const Stored& stored) {
  std::map<std::string, std::shared_ptr<const FileTensor>> files;
  for (const auto& tensor : stored) files.emplace(tensor->name(), tensor);
  Checkpoint::Tensors tensors(files.begin(), files.end());
  for (const auto& [name, blocks] : files) {
    if (!name.ends_with("_blocks")) continue;
    const std::string whole = name.substr(0, name.rfind('_'));
    const auto scales = files.find(whole + "_scales");
    if (scales == files.end() || files.contains(whole)) continue;
    if (auto joined = join_mxfp4(whole, blocks, scales->second)) {
      tensors.erase(name);
      tensors.erase(scales->first);
      tensors[whole] = std::move(joined);
    }
  }
  return tensors;
}

}  // namespace

struct Checkpoint::Data {
  fs::path path;
  Stored stored;
  Tensors tensors;
  bool is_gguf = false;

  const std::shared_ptr<const TensorSource>& at(const std::string& name) const {
    if (const auto found = tensors.find(name); found != tensors.end()) return found->second;
    throw ModelError(concat(path.string(), " has no tensor ", excerpt(name),
                            ". Check that the weights and the config belong together."));
  }
};

Checkpoint::Checkpoint(std::shared_ptr<Data> data) : data_(std::move(data)) {}

Checkpoint Checkpoint::open_folder(const fs::path& folder) {
  // Where a folder has both, transformers takes the single file too.
  if (status_of(folder / kSingleName)) return open_file(folder / kSingleName);
  if (!status_of(folder / kIndexName)) refuse_folder(folder);
  const Stored stored = open_shards(folder);
  return Checkpoint(std::make_shared<Data>(Data{folder, stored, by_name(stored)}));
}

Checkpoint Checkpoint::open_file(const fs::path& file) {
  const Stored stored = FileTensor::open_all(file);
  return Checkpoint(std::make_shared<Data>(Data{file, stored, by_name(stored)}));
}

Checkpoint Checkpoint::of_gguf(const fs::path& file, Stored stored, Tensors named) {
  return Checkpoint(
      std::make_shared<Data>(Data{file, std::move(stored), std::move(named), /*is_gguf=*/true}));
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> all;
  all.reserve(data_->tensors.size());
  for (const auto& [name, tensor] : data_->tensors) all.push_back(name);
  return all;
}

bool Checkpoint::is_gguf() const { return data_->is_gguf; }

bool Checkpoint::has(const std::string& name) const { return data_->tensors.contains(name); }

std::shared_ptr<const TensorSource> Checkpoint::tensor(const std::string& name) const {
  const std::shared_ptr<const TensorSource>& found = data_->at(name);
  found->element();  // Refuses other dtypes now, not at the first read.
  return found;
}

bool Checkpoint::has_outputs_as_rows(const std::string& name) const {
  return data_->is_gguf || is_quantised(tensor(name)->element());
}

bool Checkpoint::equal(const std::string& first, const std::string& second) const {
  const auto* one = dynamic_cast<const FileTensor*>(data_->at(first).get());
  const auto* other = dynamic_cast<const FileTensor*>(data_->at(second).get());
  return first == second || (one != nullptr && other != nullptr && one->equals(*other));
}

std::uint64_t Checkpoint::digest() const {
  std::uint64_t sum = 0;
  for (const auto& tensor : data_->stored) sum += tensor->tally().digest;
  return sum;
}

std::size_t Checkpoint::bytes_read() const {
  std::size_t sum = 0;
  for (const auto& tensor : data_->stored) sum += tensor->tally().bytes;
  return sum;
}

}  // namespace kvfork
