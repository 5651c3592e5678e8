#include "kvfork/store.h"

#include <algorithm>

#include "base/text.h"
#include "formats/errors.h"
#include "kvfork/error.h"
#include "store/change_log.h"
#include "store/prefix_file.h"
#include "store/staged_file.h"
#include "store/store_folder.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

PrefixFileInfo describe(const fs::path& path, const FileStatus& status) {
  PrefixFileInfo info;
  info.path = path;
  info.bytes = status.bytes;
  info.last_used = status.modified;
  return info;
}

PrefixFileInfo describe(const PrefixFile& file) {
  const PrefixHeader& header = file.header();
  PrefixFileInfo info = describe(file.path(), file.status());
  info.model = header.provenance.model;
  info.fingerprint = header.provenance.fingerprint();
  info.dtype = header.provenance.dtype();
  info.isa = header.provenance.isa;
  info.tokens = header.tokens;
  info.annotation = header.annotation;
  return info;
}

[[noreturn]] void refuse_removal(const fs::path& folder, const std::string& name) {
  throw PrefixError(
      PrefixError::Kind::kUnusable,
      concat("The store in ", folder.string(), " did not write \"", name,
             "\", and so does not delete it. Give the name of a file that it lists."));
}

}  // namespace

PrefixFileInfo inspect_prefix_file(const fs::path& file) { return describe(PrefixFile(file)); }

void verify_prefix_file(const fs::path& file, const Watcher& watcher) {
  const PrefixFile opened(file);
  const std::size_t total = opened.header().tokens.size();
  TokenStates states;
  for (std::size_t done = 0; done < total;) {
    opened.read(done, std::min(kFileBlockTokens, total - done), states);
    done += states.tokens;
    if (watcher) watcher({done, total});
  }
  std::vector<float> floats;
  for (const std::size_t position : opened.header().snapshots) {
    opened.read_snapshot(position, floats);
    if (watcher) watcher({total, total});
  }
}

std::vector<PrefixFileInfo> list_store(const fs::path& folder) try {
  remove_litter(folder);  // It holds text too, and could not be listed.
  std::vector<PrefixFileInfo> files;
  for (const StoreEntry& entry : scan_store(folder)) {
    const OpenedEntry opened(entry);
    if (opened.is_ours && opened.file) {
      files.push_back(describe(*opened.file));
    } else if (opened.is_ours || (opened.is_unreadable() && entry.is_current())) {
      files.push_back(describe(entry.path, entry.status));
      files.back().problem = opened.error->what();
    }
  }
  return files;
} catch (const FileError& error) {
  throw PrefixError(PrefixError::Kind::kIo,
                    concat("Cannot read the store ", folder.string(), ": ", error.what(),
                           ". Check the path and its permissions."));
}

bool remove_from_store(const fs::path& folder, const std::string& name) {
  if (name.find('/') != std::string::npos) refuse_removal(folder, name);
  const fs::path path = folder / name;
  const std::optional<StoreEntry> entry = StoreEntry::at(path);
  const std::optional<OpenedEntry> opened(entry);
  if (!status_of(path)) return false;
  if (opened && opened->is_unreadable()) throw PrefixError(*opened->error);
  if (!opened || !opened->is_ours) refuse_removal(folder, name);

  std::error_code error;
  const bool removed = fs::remove(path, error);
  delete_change_log(folder);  // Not even the name is to stay.
  if (!error) return removed;
  throw PrefixError(PrefixError::Kind::kIo,
                    concat("Cannot delete ", path.string(), ": ", error.message(),
                           ". Check the permissions of its folder."));
}

}  // namespace kvfork
