#include "store/prefix_store.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <set>
#include <utility>

#include "base/hash.h"
#include "base/text.h"
#include "formats/errors.h"
#include "store/change_log.h"
#include "store/prefix_layout.h"
#include "store/staged_file.h"
#include "store/store_folder.h"
#include "store/store_index.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

// Where Python keeps documents' text. It takes from the limit, and is never evicted.
constexpr const char* kCatalogueName = "catalogue.sqlite";

// The kernel's own stamps are too coarse to order uses. A folder that refuses only loses that
// order.
void mark_used(const fs::path& file) {
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
}

bool is_unfinished(const PrefixHeader& header) {
  return header.annotation.starts_with(kUnfinishedMark);
}

bool is_written_by_store(const PrefixFile& file) {
  return file.stored_as() == file.path().filename().native();
}

enum class Kept : std::uint8_t { kNot, kAlready, kNow };

}  // namespace

struct PrefixStore::Data {
  fs::path folder;
  std::uint64_t limit = 0;
  Provenance provenance;
  std::string partition;
  Warn warn;
  std::shared_ptr<StoreIndex> index;                      // Of every partition.
  std::array<std::atomic<std::uint64_t>, 1024> warned{};  // The hashes of recent faults.
  std::atomic<std::uint64_t> trimmed_to = std::numeric_limits<std::uint64_t>::max();

  StoreName name_of(std::span<const Token> tokens) const {
    return StoreName::of(provenance, tokens, partition);
  }

  StoreIndex::Namer namer() const {
    return [this](std::span<const Token> tokens) { return name_of(tokens); };
  }

  // What the catalogue leaves of the limit.
  std::uint64_t room() const {
    const std::optional<FileStatus> catalogue = status_of(folder / kCatalogueName);
    return limit - (catalogue ? std::min(catalogue->bytes, limit) : 0);
  }

  void warn_once(const std::string& fault, std::string message) {
    const std::uint64_t hash = hash64(fault);
    if (warned[hash % warned.size()].exchange(hash) != hash && warn) warn(std::move(message));
  }

  void forget(const std::string& fault) { warned[hash64(fault) % warned.size()] = 0; }

  void warn_of_file(const fs::path& path, const std::string& reason) {
    warn_once(path, concat("The store skipped ", path.filename().string(), ". ", reason));
  }

  // Frees the name of a file that cannot serve. One that the store did not write is only renamed.
  void clear_away(const fs::path& path, const FileStatus& status, bool is_ours,
                  std::string reason) {
    // Another process may have rebuilt it already.
    if (const auto now = status_of(path); now && now->same_file(status)) {
      std::error_code error;
      if (is_ours) {
        fs::remove(path, error);
      } else {
        const fs::path aside = concat(path.string(), ".kept-", status.inode);
        fs::rename(path, aside, error);
        if (!error) reason += concat(" The store did not write it, and moved it to ", aside, ".");
      }
      if (!error) log_change(path);
    }
    warn_of_file(path, reason);
  }

  bool holds_what_its_name_says(const PrefixFile& file) const {
    const PrefixHeader& header = file.header();
    return header.reproducible && provenance.same_bits(header.provenance) &&
           name_of(header.tokens).text == file.path().filename().native();
  }

  // Gives nothing for a file that cannot serve.
  std::shared_ptr<const PrefixFile> open(const StoreEntry& entry) {
    const OpenedEntry opened(entry);
    if (opened.file && holds_what_its_name_says(*opened.file)) return opened.file;
    if (!entry.is_current()) return nullptr;  // An eviction is no fault.
    if (opened.is_unreadable()) {
      warn_of_file(entry.path, opened.error->what());
    } else {
      clear_away(
          entry.path, entry.status, opened.is_ours,
          opened.error ? opened.error->what() : "It holds another prefix than its name says.");
    }
    return nullptr;
  }

  std::optional<Match> match(const StoreEntry& entry, std::span<const Token> tokens) {
    std::shared_ptr<const PrefixFile> file = open(entry);
    const std::size_t length = file ? count_shared(tokens, file->header().tokens) : 0;
    if (length == 0) return std::nullopt;
    // Unrelated documents share a chat template's opening, which must not keep them alive.
    if (2 * length >= std::min(tokens.size(), entry.name.tokens)) mark_used(entry.path);
    return Match{std::move(file), length};
  }

  std::optional<Match> best_match(std::span<const Token> tokens) try {
    for (const StoreEntry& faulty : index->refresh(namer())) {
      open(faulty);  // It says what is wrong.
    }
    std::set<std::string> tried;
    while (const std::optional<StoreEntry> entry = index->best(namer(), tokens, tried)) {
      if (auto found = match(*entry, tokens)) return found;
      tried.insert(entry->name.text);
    }
    return std::nullopt;
  } catch (const FileError&) {
    return std::nullopt;  // The put() that follows a miss gives the warning.
  }

  Kept keep(const fs::path& path, const PrefixHeader& header, const StateReader& states,
            const SnapshotReader& snapshots) {
    PrefixLayout layout(header, path.filename());
    if (const std::uint64_t left = room(); layout.file_bytes() > left) {
      warn_once(path, concat("The store cannot keep a prefix of ", header.tokens.size(),
                             " tokens: it takes ", format_bytes(layout.file_bytes()),
                             ", and the store's limit is ", format_bytes(limit),
                             left < limit ? ", of which documents' text takes " : "",
                             left < limit ? format_bytes(limit - left) : "", "."));
      return Kept::kNot;
    }
    if (const std::optional<StoreEntry> entry = StoreEntry::at(path)) {
      const std::shared_ptr<const PrefixFile> file = open(*entry);
      if (!file && entry->is_current()) return Kept::kNot;
      if (file && (is_unfinished(header) || !is_unfinished(file->header()))) return Kept::kAlready;
    } else if (const auto status = status_of(path); status && !status->is_regular) {
      warn_of_file(path, "It is not a regular file. Move it out of the store.");
      return Kept::kNot;
    }
    create_private_folder(folder);
    StagedFile staged(path);
    layout.write(staged.file(), states, snapshots);
    staged.publish();
    log_change(path);
    forget(path);  // A fault in the new file would be news.
    return Kept::kNow;
  }
};

PrefixStore::PrefixStore(fs::path folder, std::uint64_t limit, Provenance provenance, Warn warn)
    : data_(std::make_unique<Data>()) {
  std::error_code error;  // The program may change its working folder later.
  fs::path absolute = fs::absolute(folder.empty() ? "." : folder, error);
  data_->folder = error ? std::move(folder) : std::move(absolute);
  data_->limit = limit;
  data_->provenance = std::move(provenance);
  data_->warn = std::move(warn);
  data_->index = std::make_shared<StoreIndex>(data_->folder);
  remove_litter(data_->folder);
}

PrefixStore::~PrefixStore() = default;

std::unique_ptr<PrefixStore> PrefixStore::partition(std::string name) const {
  auto view =
      std::make_unique<PrefixStore>(data_->folder, data_->limit, data_->provenance, data_->warn);
  view->data_->partition = std::move(name);
  view->data_->index = data_->index;
  return view;
}

std::optional<PrefixStore::Match> PrefixStore::find(std::span<const Token> tokens) {
  // None can beat the file of exactly these tokens, whose name is known without the index.
  if (const auto exact = StoreEntry::at(data_->folder / data_->name_of(tokens).text)) {
    if (auto match = data_->match(*exact, tokens)) return match;
  }
  return data_->best_match(tokens);
}

std::optional<fs::path> PrefixStore::put(const PrefixHeader& header, const StateReader& states,
                                         const SnapshotReader& snapshots) {
  if (!header.reproducible || !data_->provenance.same_bits(header.provenance)) return std::nullopt;
  const fs::path path = data_->folder / data_->name_of(header.tokens).text;
  Kept kept = Kept::kNot;
  try {
    kept = data_->keep(path, header, states, snapshots);
    if (kept != Kept::kNot) mark_used(path);
    // After the write, so that one that fails costs no other file. Without a write, only a room
    // that has shrunk can have been passed.
    const std::uint64_t room = data_->room();
    if (data_->trimmed_to.exchange(room) > room || kept == Kept::kNow) {
      data_->index->trim(room, data_->namer(),
                         kept == Kept::kNot ? std::span<const Token>() : header.tokens);
    }
  } catch (const FileError& error) {
    data_->warn_once(error.what(),
                     concat("Cannot write to the store ", data_->folder.string(), ": ",
                            error.what(), ". Fix that, or choose another folder."));
  } catch (const FormatError& error) {
    data_->warn_once(path, concat("The store cannot keep a prefix of ", header.tokens.size(),
                                  " tokens: ", error.what(), "."));
  }
  return kept != Kept::kNot ? std::optional(path) : std::nullopt;
}

void PrefixStore::supersede(const Match& match, const fs::path& newer) {
  const PrefixFile& file = *match.file;
  if (!is_unfinished(file.header()) || match.length < file.header().tokens.size()) return;
  if (file.path() == newer || !is_written_by_store(file)) return;
  const std::optional<FileStatus> now = status_of(file.path());
  std::error_code ignored;
  if (now && now->same_file(file.status()) && fs::remove(file.path(), ignored)) {
    log_change(file.path());
  }
}

void PrefixStore::discard(const PrefixFile& file, const std::string& reason) {
  data_->clear_away(file.path(), file.status(), is_written_by_store(file), reason);
}

}  // namespace kvfork
