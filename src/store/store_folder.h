// Which files of a folder are the store's. The names say what the files hold, and their
// modification times when they were last used.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file.h"
#include "kvfork/error.h"
#include "store/prefix_file.h"

namespace kvfork {

// "<hash of the tokens>-<their number>-<maker>-<check>.kvf". The maker stands for the format and
// for all that decides the bits, and for the partition. The check keeps a user's names from passing
// for the store's.
struct StoreName {
  std::string text;
  std::size_t tokens = 0;
  std::string maker;

  static StoreName of(const Provenance& provenance, std::span<const Token> tokens,
                      std::string_view partition = {});
  static std::optional<StoreName> parse(const std::string& text);
};

// A regular file with a store's name, not yet opened.
struct StoreEntry {
  std::filesystem::path path;
  StoreName name;
  FileStatus status;

  static std::optional<StoreEntry> at(const std::filesystem::path& path);
  // Whether no other process has deleted, replaced or used it since it was seen.
  bool is_current() const;
};

// The most recently used first. None if the folder is missing; other refusals are FileErrors.
std::vector<StoreEntry> scan_store(const std::filesystem::path& folder);

// What opening an entry gave: a file, or else an error.
struct OpenedEntry {
  explicit OpenedEntry(const StoreEntry& entry);

  std::shared_ptr<const PrefixFile> file;
  std::optional<PrefixError> error;
  // Whether a store wrote it, and so may delete it. An intact file says so itself; one that is
  // damaged or newer is judged by its name.
  bool is_ours = false;

  bool is_unreadable() const { return error && error->kind() == PrefixError::Kind::kIo; }
};

}  // namespace kvfork
