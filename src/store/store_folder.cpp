#include "store/store_folder.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/hash.h"
#include "formats/errors.h"
#include "formats/folder.h"
#include "store/prefix_description.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kHashDigits = 16;
constexpr std::size_t kMakerDigits = 8;
constexpr std::size_t kCheckDigits = 6;

std::uint64_t hash_maker(const Provenance& made) {
  const StateShape& shape = made.shape;
  // The weights and settings tell apart the models that this does not.
  const LayerShape layer = shape.layers.front();
  const std::array<std::uint64_t, 9> numbers{format_for(shape), made.weights,   made.settings,
                                             made.tokenizer,    made.numerics,  shape.layers.size(),
                                             layer.kv_heads,    layer.head_dim, shape.hidden_size};
  return hash64(std::as_bytes(std::span(numbers)), hash64(made.family, hash64(made.dtype())));
}

StoreName spell(const std::string& hash, std::size_t tokens, std::string maker) {
  const std::string stem = hash + "-" + std::to_string(tokens) + "-" + maker;
  const std::string check = to_hex(hash64(stem)).substr(0, kCheckDigits);
  return {stem + "-" + check + ".kvf", tokens, std::move(maker)};
}

}  // namespace

StoreName StoreName::of(const Provenance& provenance, std::span<const Token> tokens,
                        std::string_view partition) {
  std::uint64_t maker = hash_maker(provenance);
  if (!partition.empty()) maker = hash64(partition, maker);
  return spell(to_hex(hash64(std::as_bytes(tokens), maker)), tokens.size(),
               to_hex(maker).substr(0, kMakerDigits));
}

std::optional<StoreName> StoreName::parse(const std::string& text) {
  const std::size_t dash = text.find('-', kHashDigits + 1);
  if (dash == std::string::npos) return std::nullopt;
  std::size_t tokens = 0;
  std::from_chars(&text[kHashDigits + 1], &text[dash], tokens);
  StoreName name = spell(text.substr(0, kHashDigits), tokens, text.substr(dash + 1, kMakerDigits));
  return name.text == text ? std::optional(std::move(name)) : std::nullopt;
}

std::optional<StoreEntry> StoreEntry::at(const fs::path& path) {
  std::optional<StoreName> name = StoreName::parse(path.filename().native());
  if (!name) return std::nullopt;
  const std::optional<FileStatus> status = status_of(path);
  if (!status || !status->is_regular) return std::nullopt;
  return StoreEntry{path, *std::move(name), *status};
}

bool StoreEntry::is_current() const {
  const std::optional<FileStatus> now = status_of(path);
  return now && now->same_file(status) && now->modified == status.modified;  // Inodes are reused.
}

std::vector<StoreEntry> scan_store(const fs::path& folder) {
  std::vector<StoreEntry> entries;
  std::error_code error;
  for (const std::string& name : names_in(folder, error)) {
    if (auto entry = StoreEntry::at(folder / name)) entries.push_back(*std::move(entry));
  }
  if (error && error != std::errc::no_such_file_or_directory) throw FileError(error);
  std::ranges::sort(entries, std::greater(), [](const StoreEntry& e) { return e.status.modified; });
  return entries;
}

OpenedEntry::OpenedEntry(const StoreEntry& entry) {
  try {
    file = std::make_shared<const PrefixFile>(entry.path);
    is_ours = file->stored_as() == entry.name.text;
  } catch (const PrefixError& fault) {
    error = fault;
    is_ours =
        fault.kind() == PrefixError::Kind::kDamaged || fault.kind() == PrefixError::Kind::kNewer;
  }
}

}  // namespace kvfork
