#include "store/prefix_store.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "base/hash.h"
#include "base/text.h"
#include "formats/errors.h"
#include "store/prefix_layout.h"
#include "store/staged_file.h"
#include "store/store_folder.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;

// The kernel's own stamps are too coarse to order uses. A folder that refuses only loses that
// order.
void mark_used(const fs::path& file) {
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
}

std::size_t count_shared(std::span<const Token> first, std::span<const Token> second) {
  return std::ranges::mismatch(first, second).in1 - first.begin();
}

// A file that cannot be read may share every token: opening it will say what is wrong.
std::size_t guess_shared(const StoreEntry& entry, std::span<const Token> tokens) try {
  return peek_shared_tokens(File::open(entry.path), entry.name.tokens, tokens);
} catch (const Error&) {
  return std::min(entry.name.tokens, tokens.size());
}

enum class Kept : std::uint8_t { kNot, kAlready, kNow };

}  // namespace

// It holds no lock, in memory or on disk, which is what makes it safe after a fork.
struct PrefixStore::Data {
  fs::path folder;
  std::uint64_t limit = 0;
  Provenance provenance;
  std::string partition;
  Warn warn;
  std::array<std::atomic<std::uint64_t>, 1024> warned{};  // The hashes of recent faults.
  std::atomic<bool> has_trimmed = false;

  StoreName name_of(std::span<const Token> tokens) const {
    return StoreName::of(provenance, tokens, partition);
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

  // This provenance's files that may share tokens, each with how many: the best first.
  std::vector<std::pair<std::size_t, StoreEntry>> rank(std::span<const Token> tokens) const try {
    const std::string maker = name_of({}).maker;
    std::vector<std::pair<std::size_t, StoreEntry>> ranked;
    for (StoreEntry& entry : scan_store(folder)) {
      const std::size_t shared = entry.name.maker == maker ? guess_shared(entry, tokens) : 0;
      if (shared > 0) ranked.emplace_back(shared, std::move(entry));
    }
    // Among equals the shortest wins.
    std::ranges::sort(ranked, [](const auto& a, const auto& b) {
      return std::pair(b.first, a.second.name.tokens) < std::pair(a.first, b.second.name.tokens);
    });
    return ranked;
  } catch (const FileError&) {
    return {};  // The put() that follows a miss gives the warning.
  }

  Kept keep(const fs::path& path, const PrefixHeader& header, const StateReader& states) {
    PrefixLayout layout(header, path.filename());
    if (layout.file_bytes() > limit) {
      throw FormatError(concat("it takes ", format_bytes(layout.file_bytes()),
                               ", and the store's limit is ", format_bytes(limit)));
    }
    if (const std::optional<StoreEntry> entry = StoreEntry::at(path)) {
      if (open(*entry)) return Kept::kAlready;
      if (entry->is_current()) return Kept::kNot;
    } else if (const auto status = status_of(path); status && !status->is_regular) {
      warn_of_file(path, "It is not a regular file. Move it out of the store.");
      return Kept::kNot;
    }
    create_private_folder(folder);
    StagedFile staged(path);
    layout.write(staged.file(), states);
    staged.publish();
    forget(path);  // A fault in the new file would be news.
    return Kept::kNow;
  }

  // Runs after the write, so that a write that fails costs no other file.
  void trim(const fs::path& newest, std::span<const Token> tokens) const {
    std::vector<StoreEntry> entries = scan_store(folder);
    std::uint64_t total = 0;
    for (const StoreEntry& entry : entries) total += entry.status.bytes;
    if (total <= limit) return;

    // Files that the newest one continues go first, since it holds all their states.
    // Not std::ranges, whose subrange Clang 14 cannot compile from libstdc++.
    std::stable_partition(entries.begin(), entries.end(), [&](const StoreEntry& entry) {
      return entry.name.tokens >= tokens.size() ||
             entry.name.text != name_of(tokens.first(entry.name.tokens)).text;
    });
    for (; total > limit && !entries.empty(); entries.pop_back()) {
      const StoreEntry& entry = entries.back();
      if (entry.path == newest) continue;
      std::error_code error;
      if (OpenedEntry(entry).is_ours) fs::remove(entry.path, error);
      if (error) throw FileError(error);
      total -= entry.status.bytes;  // Others' files do not count.
    }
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
  remove_litter(data_->folder);
}

PrefixStore::~PrefixStore() = default;

std::unique_ptr<PrefixStore> PrefixStore::partition(std::string name) const {
  auto view =
      std::make_unique<PrefixStore>(data_->folder, data_->limit, data_->provenance, data_->warn);
  view->data_->partition = std::move(name);
  return view;
}

std::optional<PrefixStore::Match> PrefixStore::find(std::span<const Token> tokens) {
  // None can beat the file of exactly these tokens, whose name is known without a scan.
  if (const auto exact = StoreEntry::at(data_->folder / data_->name_of(tokens).text)) {
    if (auto match = data_->match(*exact, tokens)) return match;
  }
  for (const auto& [guess, entry] : data_->rank(tokens)) {
    if (auto match = data_->match(entry, tokens)) return match;
  }
  return std::nullopt;
}

std::optional<fs::path> PrefixStore::put(const PrefixHeader& header, const StateReader& states) {
  if (!header.reproducible || !data_->provenance.same_bits(header.provenance)) return std::nullopt;
  const fs::path path = data_->folder / data_->name_of(header.tokens).text;
  Kept kept = Kept::kNot;
  try {
    kept = data_->keep(path, header, states);
    if (kept == Kept::kNot) return std::nullopt;
    mark_used(path);
    // Without a write, only a limit that is lower than the last run's can have been passed.
    if (!data_->has_trimmed.exchange(true) || kept == Kept::kNow) data_->trim(path, header.tokens);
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

void PrefixStore::discard(const PrefixFile& file, const std::string& reason) {
  const bool is_ours = file.stored_as() == file.path().filename().native();
  data_->clear_away(file.path(), file.status(), is_ours, reason);
}

}  // namespace kvfork
