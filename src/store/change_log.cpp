#include "store/change_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <span>
#include <utility>

#include "store/store_folder.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLogName = ".kvfork-changes";
constexpr int kOpenFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

}  // namespace

void log_change(const fs::path& file) {
  const fs::path log = file.parent_path() / kLogName;
  const std::string line = file.filename().native() + '\n';
  const int descriptor = ::open(log.c_str(), O_WRONLY | O_APPEND | kOpenFlags);
  if (descriptor < 0 && errno == ENOENT) return;
  if (descriptor >= 0) {
    const File opened(descriptor);
    if (::write(opened.descriptor(), line.data(), line.size()) == std::ssize(line)) return;
  }
  ::unlink(log.c_str());  // It would mislead its readers.
}

void delete_change_log(const fs::path& folder) { ::unlink((folder / kLogName).c_str()); }

std::optional<ChangeLogReader> ChangeLogReader::open(const fs::path& folder) {
  fs::path path = folder / kLogName;
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CREAT | kOpenFlags, 0600);
  if (descriptor < 0) return std::nullopt;
  return ChangeLogReader(std::move(path), File(descriptor));
}

ChangeLogReader::ChangeLogReader(fs::path path, File file)
    : path_(std::move(path)),
      file_(std::move(file)),
      opened_(file_.status()),
      offset_(opened_.bytes) {}

std::optional<std::vector<std::string>> ChangeLogReader::read(std::uint64_t max_bytes) {
  const std::optional<FileStatus> now = status_of(path_);
  if (!now || !now->is_regular || !now->same_file(opened_) || now->bytes < offset_) {
    return std::nullopt;
  }
  if (now->bytes > max_bytes) {
    ::unlink(path_.c_str());
    return std::nullopt;
  }
  std::string text(now->bytes - offset_, '\0');
  text.resize(file_.read_some(offset_, std::as_writable_bytes(std::span(text))));

  std::vector<std::string> names;
  // A line that is still being written is left for the next call.
  for (std::size_t start = 0, end = text.find('\n'); end != std::string::npos;
       start = end + 1, end = text.find('\n', start)) {
    if (!StoreName::parse(names.emplace_back(text, start, end - start))) return std::nullopt;
    offset_ += end + 1 - start;
  }
  return names;
}

}  // namespace kvfork
