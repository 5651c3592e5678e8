#include "gguf/model.h"

#include <cstdint>
#include <iomanip>
#include <utility>
#include <vector>

#include "base/text.h"
#include "formats/model_file.h"
#include "gguf/header.h"
#include "kvfork/error.h"

namespace kvfork::gguf {
namespace {

namespace fs = std::filesystem;

struct Part {
  explicit Part(const fs::path& path) {
    reading_model_file(path.native(), [&] {
      origin =
          std::make_shared<FileTensor::Origin>(FileTensor::Origin{path, open_model_file(path)});
      header = Header::read(origin->file, path);
    });
    origin->data_start = header.data_start;
  }

  std::int64_t number(const char* key, std::int64_t fallback) const {
    const auto* found = header.metadata.find_as<std::int64_t>(key);
    return found != nullptr ? *found : fallback;
  }
  std::int64_t index() const { return number("split.no", 0); }
  std::int64_t count() const { return number("split.count", 1); }

  std::shared_ptr<FileTensor::Origin> origin;
  Header header;
};

std::string part_ending(std::int64_t index, std::int64_t count) {
  const auto counted = static_cast<std::uint64_t>(index) + 1;
  return concat('-', std::setfill('0'), std::setw(5), counted, "-of-", std::setw(5), count,
                ".gguf");
}

// In order. The others lie beside the given one, and their names differ only in the number.
std::vector<Part> open_parts(const fs::path& path) {
  std::vector<Part> parts;
  parts.emplace_back(path);
  const std::int64_t count = parts.front().count();
  if (count <= 1) return parts;
  const std::string ending = part_ending(parts.front().index(), count);
  if (!path.native().ends_with(ending)) {
    throw ModelError(concat(path.string(), " is one of ", count,
                            " parts, which are found by their names. End its name with ", ending,
                            ", and the others' likewise."));
  }
  parts.clear();
  for (std::int64_t index = 0; index < count; ++index) {
    const std::string name =
        path.native().substr(0, path.native().size() - ending.size()) + part_ending(index, count);
    if (!status_of(name)) {
      throw ModelError(concat("The part ", name, " is missing. Download all ", count,
                              " parts into one folder."));
    }
    if (const Part& part = parts.emplace_back(name);
        part.index() != index || part.count() != count) {
      throw ModelError(concat(name, " is not the part that its name says. Download it again."));
    }
  }
  return parts;
}

std::string text_at(const Json& metadata, const char* key) {
  const auto* text = metadata.find_as<std::string>(key);
  return text != nullptr ? *text : "";
}

}  // namespace

Model::Model(const fs::path& path) : path_(path) {
  std::vector<Part> parts = open_parts(path);
  for (Part& part : parts) {
    for (auto& [entry, element] : part.header.tensors) {
      const auto tensor = std::make_shared<FileTensor>(part.origin, std::move(entry), element);
      if (tensors_.emplace(tensor->name(), tensor).second) continue;
      refuse_model_file(part.origin->path.native(),
                        FormatError("it repeats the tensor " + excerpt(tensor->name())));
    }
  }
  metadata_ = std::move(parts.front().header.metadata);
  architecture_ = text_at(metadata_, "general.architecture");
  key_start_ = architecture_ + ".";
  if (architecture_ == "gptoss") architecture_ = "gpt-oss";  // Ollama's spelling.

  const std::string type = text_at(metadata_, "general.type");
  if (type == "mmproj" || architecture_ == "clip") {
    throw ModelError(concat(path.string(), " is a projector for images or sound (mmproj), not a ",
                            "language model. Load the GGUF file that goes with it."));
  }
  if (!type.empty() && type != "model") {
    throw ModelError(concat(path.string(), " is of the kind ", excerpt(type), ", not a model. ",
                            "Load the model's own GGUF file."));
  }
}

const FileTensor* Model::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? found->second.get() : nullptr;
}

}  // namespace kvfork::gguf
