// How the processes that share a large store tell each other which files to look at again. The log
// holds names only. Anyone may delete it at any time: its readers then scan the folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/file.h"

namespace kvfork {

// Call it after the file was written or deleted. It does nothing where nobody has started a log.
void log_change(const std::filesystem::path& file);
void delete_change_log(const std::filesystem::path& folder);

class ChangeLogReader {
 public:
  // Starts a log if there is none, and reads from its end. Scan the folder after this, and no
  // change is missed. Gives nothing if the folder refuses.
  static std::optional<ChangeLogReader> open(const std::filesystem::path& folder);

  // The names logged since the last call. Nothing if the log is gone, damaged or past `max_bytes`.
  std::optional<std::vector<std::string>> read(std::uint64_t max_bytes);

 private:
  ChangeLogReader(std::filesystem::path path, File file);

  std::filesystem::path path_;
  File file_;  // While it is open, no later log can have its inode.
  FileStatus opened_;
  std::uint64_t offset_;
};

}  // namespace kvfork
