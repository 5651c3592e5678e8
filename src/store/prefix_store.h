#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kvfork/types.h"
#include "store/prefix_file.h"

namespace kvfork {

// What goes before the annotation of a read that was cancelled. The file holds the finished part.
inline constexpr std::string_view kUnfinishedMark = "unfinished\n";

// One model's view of a folder of prefix files that several processes share. It never throws for a
// fault of the folder or a file: that costs one warning, and is a miss. Safe to use from any
// thread, and after a fork.
class PrefixStore {
 public:
  using Warn = std::function<void(std::string)>;

  struct Match {
    std::shared_ptr<const PrefixFile> file;
    std::size_t length = 0;  // How many leading tokens agree.
  };

  PrefixStore(std::filesystem::path folder, std::uint64_t limit, Provenance provenance, Warn warn);
  ~PrefixStore();

  // The same folder under the same limit, with file names of its own: neither view finds what the
  // other has put.
  std::unique_ptr<PrefixStore> partition(std::string name) const;

  // The file with this provenance's bits that shares the most leading tokens, if any shares one.
  // It is marked as used, unless the match is the smaller part of both the file and `tokens`.
  std::optional<Match> find(std::span<const Token> tokens);

  // Writes a reproducible prefix, and deletes the least recently used files to stay within the
  // limit. Returns its path, or nothing if it could not be kept. What `states` throws passes on.
  // Tokens that have a file already keep it, with its annotation, and `states` is not called; only
  // an unfinished file is replaced.
  std::optional<std::filesystem::path> put(const PrefixHeader& header, const StateReader& states,
                                           const SnapshotReader& snapshots = {});

  // Deletes the file from find() if it is unfinished, and `newer` now holds all of it.
  void supersede(const Match& match, const std::filesystem::path& newer);

  // Warns of a file from find() that failed later, and deletes it so that it is rebuilt.
  void discard(const PrefixFile& file, const std::string& reason);

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

}  // namespace kvfork
