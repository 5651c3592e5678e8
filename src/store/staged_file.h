// Replacing a file so that a crash at any point leaves the old one or the new one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "formats/file.h"

namespace kvfork {

// A private file that takes its target's place once it is whole, and is otherwise deleted. The file
// system's refusals are FileErrors.
//
// Where the file system allows, it has no name while it is written, and dies with its process.
// Elsewhere it is a hidden partial file, locked by its writer: one that is not locked is litter.
class StagedFile {
 public:
  enum class Naming : std::uint8_t { kLate, kAtOnce };

  // A link at `target` is followed.
  explicit StagedFile(const std::filesystem::path& target, Naming naming = Naming::kLate);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  std::filesystem::path folder() const { return target_.parent_path(); }
  const File& file() const { return *file_; }
  // Returns when the disk has both the bytes and the name.
  void publish();

 private:
  void open_unnamed();
  void open_named();

  std::filesystem::path target_;
  std::filesystem::path partial_;  // Empty while the file has no name of its own.
  std::optional<File> file_;
};

// Deletes the partial files whose writers have died, as far as it can.
void remove_litter(const std::filesystem::path& folder);

// Durably creates whichever of a folder and its parents are missing, private to the user.
void create_private_folder(const std::filesystem::path& folder);

}  // namespace kvfork
