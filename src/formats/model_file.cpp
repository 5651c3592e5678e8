#include "formats/model_file.h"

#include "base/text.h"

namespace kvfork {

File open_model_file(const std::filesystem::path& path) {
  File file = File::open(path);
  const std::string start = file.read_start(32);
  if (start.empty()) throw FormatError("it is empty");
  if (start.starts_with("version https://git-lfs")) {
    throw ModelError(concat(path.string(), " is a Git LFS pointer, not the file itself. ",
                            "Run `git lfs pull` in its folder."));
  }
  if (start.starts_with("<!DOCTYPE") || start.starts_with("<!doctype") ||
      start.starts_with("<html")) {
    throw FormatError("it is a web page");
  }
  return file;
}

std::string read_model_file(const std::filesystem::path& path, std::size_t limit) {
  return reading_model_file(path.native(), [&] {
    const File file = open_model_file(path);
    if (const std::uint64_t bytes = file.status().bytes; bytes > limit) {
      throw FormatError(concat("it takes ", bytes, " bytes, and the limit is ", limit));
    }
    return file.read_start(limit);
  });
}

void refuse_model_file(std::string_view name, const FileError& error) {
  throw ModelError(concat("Cannot read ", name, ": ", error.what(),
                          ". Check the path and its permissions, or download the file again."));
}

void refuse_model_file(std::string_view name, const FormatError& error) {
  throw ModelError(concat("Cannot use ", name, ": ", error.what(),
                          ". Delete the file, and download or save it again."));
}

}  // namespace kvfork
