#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace kvfork {

struct FileStatus {
  std::uint64_t bytes = 0;
  std::chrono::system_clock::time_point modified;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  bool is_regular = false;

  bool same_file(const FileStatus& other) const {
    return device == other.device && inode == other.inode;
  }
};

// What is at `path`, without following a link there. Nothing if it cannot be seen.
std::optional<FileStatus> status_of(const std::filesystem::path& path);

// An open descriptor. It has no position, so threads and forked children may share it. It is never
// mapped: a mapped file that another program cuts short would kill the process, and its pages would
// count as a second copy. The file system's refusals are FileErrors.
class File {
 public:
  // Opens a regular file for reading, following links.
  static File open(const std::filesystem::path& path);
  // Takes ownership of what open(2) returned, or throws its errno.
  explicit File(int descriptor);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  FileStatus status() const;

  // Fills as much of `out` as the file has, and returns how much that is.
  std::size_t read_some(std::uint64_t offset, std::span<std::byte> out) const;
  // Fills all of `out`, or throws a FormatError.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  // Up to `limit` bytes from the start.
  std::string read_start(std::size_t limit) const;

  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;

 private:
  int descriptor_;
};

}  // namespace kvfork
