#include "formats/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <utility>

#include "base/text.h"
#include "formats/errors.h"

namespace kvfork {
namespace {

// Some systems refuse one transfer of 2 GiB.
constexpr std::size_t kMaxTransferBytes = std::size_t{1} << 30;

FileStatus summarise(const struct stat& status) {
  using Clock = std::chrono::system_clock;
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  // A file system keeps dates that the clock, in nanoseconds, cannot.
  constexpr std::time_t kMaxSeconds = 9'000'000'000;
  const std::time_t seconds = std::clamp(modified.tv_sec, -kMaxSeconds, kMaxSeconds);
  const std::chrono::nanoseconds fraction(modified.tv_nsec);
  return {.bytes = static_cast<std::uint64_t>(status.st_size),
          .modified =
              Clock::from_time_t(seconds) + std::chrono::duration_cast<Clock::duration>(fraction),
          .device = static_cast<std::uint64_t>(status.st_dev),
          .inode = status.st_ino,
          .is_regular = S_ISREG(status.st_mode)};
}

// Opening a pipe waits for a writer, unless O_NONBLOCK is set. Regular files ignore the flag.
int open_for_reading(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (descriptor >= 0) return descriptor;
  const int reason = errno;
  if (reason == ENOENT && status_of(path)) throw FileError("it is a link to a file that is gone");
  throw FileError(reason);
}

}  // namespace

std::optional<FileStatus> status_of(const std::filesystem::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return std::nullopt;
  return summarise(status);
}

File File::open(const std::filesystem::path& path) {
  File file(open_for_reading(path));
  if (file.status().is_regular) return file;
  std::error_code ignored;
  throw FileError(std::filesystem::is_directory(path, ignored)
                      ? "it is a folder, not a file"
                      : "it is a pipe or a device, not a regular file");
}

File::File(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) throw FileError(errno);
}

File::File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

FileStatus File::status() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) throw FileError(errno);
  return summarise(status);
}

std::size_t File::read_some(std::uint64_t offset, std::span<std::byte> out) const {
  std::size_t done = 0;
  while (done < out.size()) {
    const std::size_t wanted = std::min(out.size() - done, kMaxTransferBytes);
    const ssize_t moved =
        ::pread(descriptor_, &out[done], wanted, static_cast<off_t>(offset + done));
    if (moved == 0) break;
    if (moved < 0 && errno != EINTR) throw FileError(errno);
    if (moved > 0) done += static_cast<std::size_t>(moved);
  }
  return done;
}

void File::read(std::uint64_t offset, std::span<std::byte> out) const {
  if (read_some(offset, out) < out.size()) {
    throw FormatError(concat("it is cut short, ending before byte ", offset + out.size()));
  }
}

std::string File::read_start(std::size_t limit) const {
  std::string text(std::min<std::uint64_t>(limit, status().bytes), '\0');
  text.resize(read_some(0, std::as_writable_bytes(std::span(text))));
  return text;
}

void File::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const std::size_t wanted = std::min(bytes.size() - done, kMaxTransferBytes);
    const ssize_t moved =
        ::pwrite(descriptor_, &bytes[done], wanted, static_cast<off_t>(offset + done));
    if (moved == 0) throw FileError(ENOSPC);
    if (moved < 0 && errno != EINTR) throw FileError(errno);
    if (moved > 0) done += static_cast<std::size_t>(moved);
  }
}

}  // namespace kvfork
