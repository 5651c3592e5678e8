#include "store/staged_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <string>
#include <string_view>

#include "base/hash.h"
#include "formats/errors.h"
#include "formats/folder.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartialStart = ".kvfork-";
constexpr std::string_view kPartialEnd = ".partial";
constexpr mode_t kPrivateFile = 0600;
constexpr mode_t kPrivateFolder = 0700;

std::string partial_name(std::uint64_t id) {
  return std::string(kPartialStart).append(to_hex(id)).append(kPartialEnd);
}

bool is_partial_name(const std::string& name) {
  return name.size() == partial_name(0).size() && name.starts_with(kPartialStart) &&
         name.ends_with(kPartialEnd);
}

fs::path fresh_partial_beside(const fs::path& target) {
  std::random_device random;
  return target.parent_path() / partial_name(std::uint64_t{random()} << 32 | random());
}

// Lasts until the file is closed. A file system without locks refuses remove_litter() too.
void lock(const File& file) {
  while (::flock(file.descriptor(), LOCK_EX) != 0 && errno == EINTR) continue;
}

void sync(const File& file) {
  // EINVAL: this file system has nothing to flush.
  while (::fsync(file.descriptor()) != 0 && errno != EINVAL) {
    if (errno != EINTR) throw FileError(errno);
  }
}

void sync_folder(const fs::path& folder) {
  // A folder may be writable and not readable, and can then not be flushed.
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor >= 0) sync(File(descriptor));
}

fs::path resolve(const fs::path& target) {
  std::error_code error;
  fs::path resolved = fs::absolute(target, error);
  if (!error) resolved = fs::weakly_canonical(resolved, error);
  if (error) throw FileError(error);
  const fs::file_status status = fs::status(resolved, error);
  if (fs::is_directory(status)) throw FileError("it is a folder, not a file");
  if (fs::is_other(status)) throw FileError("it is a pipe or a device, not a regular file");
  return resolved;
}

}  // namespace

StagedFile::StagedFile(const fs::path& target, Naming naming) : target_(resolve(target)) {
  if (naming == Naming::kLate) open_unnamed();
  while (!file_) open_named();
}

StagedFile::~StagedFile() {
  if (!partial_.empty()) ::unlink(partial_.c_str());
}

void StagedFile::open_unnamed() {
#ifdef O_TMPFILE
  if (!status_of("/proc/self/fd")) return;  // The only way to name it later.
  const int descriptor =
      ::open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kPrivateFile);
  if (descriptor >= 0) lock(file_.emplace(descriptor));
#endif
}

void StagedFile::open_named() {
  partial_ = fresh_partial_beside(target_);
  lock(file_.emplace(
      ::open(partial_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kPrivateFile)));
  // Before it was locked, another process may have taken it for litter.
  if (!status_of(partial_)) file_.reset();
}

void StagedFile::publish() {
  sync(*file_);
  // A link cannot replace a file, so even an unnamed one goes by way of a partial name.
  if (partial_.empty()) {
    const std::string self = "/proc/self/fd/" + std::to_string(file_->descriptor());
    partial_ = fresh_partial_beside(target_);
    if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, partial_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      throw FileError(errno);
    }
  }
  if (::rename(partial_.c_str(), target_.c_str()) != 0) throw FileError(errno);
  partial_.clear();
  sync_folder(target_.parent_path());
}

void remove_litter(const fs::path& folder) {
  std::error_code ignored;
  for (const std::string& name : names_in(folder, ignored)) {
    if (!is_partial_name(name)) continue;
    const fs::path path = folder / name;
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (descriptor < 0) continue;
    const File partial(descriptor);
    if (::flock(descriptor, LOCK_SH | LOCK_NB) == 0) ::unlink(path.c_str());
  }
}

void create_private_folder(const fs::path& folder) {
  if (folder.empty() || status_of(folder)) return;
  create_private_folder(folder.parent_path());
  if (::mkdir(folder.c_str(), kPrivateFolder) != 0 && errno != EEXIST) throw FileError(errno);
  sync_folder(folder.parent_path());
}

}  // namespace kvfork
