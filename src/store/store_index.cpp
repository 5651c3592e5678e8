#include "store/store_index.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "formats/errors.h"
#include "store/change_log.h"
#include "store/prefix_layout.h"
#include "store/staged_file.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;
using Tokens = std::span<const Token>;

// A folder of no more files is scanned each time, and needs no log.
constexpr std::size_t kFewFiles = 64;
// The log is started afresh at about three lines a file, which pays for the scan that follows.
constexpr std::uint64_t kLogBytesPerFile = 128;
// No log tells of what users copy in or delete, or of a writer that died before its line.
constexpr std::chrono::seconds kScanInterval{10};

// Lexicographic, so the file with the longest match is next to where the tokens would go.
struct ByTokens {
  using is_transparent = void;  // NOLINT(readability-identifier-naming)
  bool operator()(Tokens a, Tokens b) const { return std::ranges::lexicographical_compare(a, b); }
};

using NamesByTokens = std::map<std::vector<Token>, std::string, ByTokens>;

std::vector<Token> tokens_or_none(const StoreEntry& entry) try {
  return peek_tokens(File::open(entry.path), entry.name.tokens);
} catch (const Error&) {
  return {};
}

}  // namespace

class StoreIndex::State {
 public:
  explicit State(fs::path folder) : folder_(std::move(folder)) {}

  bool is_inherited() const { return process_ != ::getpid(); }

  // Runs `work` under the lock. If that throws, the next call starts from the files again.
  template <typename Work>
  auto locked(const Work& work) {
    const std::scoped_lock lock(mutex_);
    try {
      return work();
    } catch (...) {
      log_.reset();
      files_.clear();
      makers_.clear();
      by_use_.clear();
      bytes_ = 0;
      throw;
    }
  }

  void catch_up() {
    const bool is_recent = log_ && std::chrono::steady_clock::now() < scanned_ + kScanInterval;
    const auto names = log_ ? log_->read(max_log_bytes()) : std::nullopt;
    if (!names || !is_recent) return scan();
    for (const std::string& name : *names) look_again(name);
  }

  std::vector<StoreEntry> read_tokens(const Namer& name_of) {
    Maker& maker = makers_[name_of({}).maker];
    std::vector<StoreEntry> faulty;
    for (auto name = maker.unread.begin(); name != maker.unread.end();) {
      Known& file = files_.at(*name);
      std::vector<Token> tokens = tokens_or_none(file.entry);
      if (name_of(tokens).text == *name) {
        file.by_tokens = maker.read.emplace(std::move(tokens), *name).first;
        name = maker.unread.erase(name);
      } else {
        faulty.push_back(file.entry);
        ++name;
      }
    }
    return faulty;
  }

  std::optional<StoreEntry> best(const Namer& name_of, Tokens tokens,
                                 const std::set<std::string>& skipped) {
    const NamesByTokens& read = makers_[name_of({}).maker].read;
    const auto is_wanted = [&](const auto& file) { return !skipped.contains(file.second); };
    for (;;) {
      const auto place = read.lower_bound(tokens);
      const auto after = std::find_if(place, read.end(), is_wanted);
      const auto before = std::find_if(std::reverse_iterator(place), read.rend(), is_wanted);
      const std::size_t shared =
          std::max(after == read.end() ? 0 : count_shared(tokens, after->first),
                   before == read.rend() ? 0 : count_shared(tokens, before->first));
      if (shared == 0) return std::nullopt;
      // Among equals this is the file of just those tokens, if there is one.
      const std::string name =
          std::find_if(read.lower_bound(tokens.first(shared)), read.end(), is_wanted)->second;
      if (const Known* file = look_again(name)) return file->entry;
    }
  }

  void trim(std::uint64_t limit, const Namer& name_of, Tokens tokens) {
    catch_up();
    const auto is_over = [&] { return bytes_ + (log_ ? max_log_bytes() : 0) > limit; };
    if (!is_over()) return;
    const std::string newest = name_of(tokens).text;
    if (files_.contains(newest)) {
      read_tokens(name_of);
      for (const std::string& name : continued_by(tokens, makers_[name_of({}).maker].read)) {
        if (is_over()) evict(name);
      }
    }
    while (is_over()) {
      const auto oldest =
          std::ranges::find_if(by_use_, [&](const auto& use) { return use.second != newest; });
      if (oldest == by_use_.end()) return;
      const auto [used, name] = *oldest;
      // Uses are not logged, so the file may be younger than was known.
      const Known* file = look_again(name);
      if (file != nullptr && file->entry.status.modified == used) evict(name);
    }
  }

 private:
  struct Known {
    StoreEntry entry;
    std::optional<NamesByTokens::iterator> by_tokens;
  };
  struct Maker {
    NamesByTokens read;
    std::set<std::string> unread;
  };

  std::uint64_t max_log_bytes() const { return files_.size() * kLogBytesPerFile; }

  // The shortest first.
  static std::vector<std::string> continued_by(Tokens tokens, const NamesByTokens& read) {
    std::vector<std::string> names;
    for (auto place = read.lower_bound(tokens); place != read.begin();
         place = read.lower_bound(tokens)) {
      tokens = tokens.first(count_shared(tokens, std::prev(place)->first));
      if (const auto file = read.find(tokens); file != read.end()) names.push_back(file->second);
    }
    std::ranges::reverse(names);
    return names;
  }

  void scan() {
    log_ = files_.size() > kFewFiles ? ChangeLogReader::open(folder_) : std::nullopt;
    remove_litter(folder_);
    std::set<std::string> gone;
    for (const auto& [name, file] : files_) gone.insert(gone.end(), name);
    for (const StoreEntry& entry : scan_store(folder_)) {
      gone.erase(entry.name.text);
      note(entry);
    }
    for (const std::string& name : gone) forget(name);
    if (log_ && files_.size() <= kFewFiles) {
      delete_change_log(folder_);
      log_.reset();
    }
    scanned_ = std::chrono::steady_clock::now();
  }

  // Null if the file is gone.
  const Known* look_again(const std::string& name) {
    if (const auto entry = StoreEntry::at(folder_ / name)) return &note(*entry);
    forget(name);
    return nullptr;
  }

  const Known& note(const StoreEntry& entry) {
    const std::string& name = entry.name.text;
    const auto [place, is_new] = files_.try_emplace(name);
    Known& file = place->second;
    if (is_new) makers_[entry.name.maker].unread.insert(name);
    by_use_.erase({file.entry.status.modified, name});
    by_use_.emplace(entry.status.modified, name);
    bytes_ += entry.status.bytes - file.entry.status.bytes;
    file.entry = entry;
    return file;
  }

  void forget(const std::string& name) {
    const auto place = files_.find(name);
    if (place == files_.end()) return;
    const Known& file = place->second;
    Maker& maker = makers_.at(file.entry.name.maker);
    if (file.by_tokens) maker.read.erase(*file.by_tokens);
    maker.unread.erase(name);
    by_use_.erase({file.entry.status.modified, name});
    bytes_ -= file.entry.status.bytes;
    files_.erase(place);
  }

  // A file that is not the store's stays, and no longer counts.
  void evict(const std::string& name) {
    const StoreEntry& entry = files_.at(name).entry;
    if (OpenedEntry(entry).is_ours) {
      std::error_code error;
      fs::remove(entry.path, error);
      if (error) throw FileError(error);
      log_change(entry.path);
    }
    forget(name);
  }

  const fs::path folder_;
  const pid_t process_ = ::getpid();
  std::mutex mutex_;

  std::optional<ChangeLogReader> log_;
  std::chrono::steady_clock::time_point scanned_;
  std::map<std::string, Known> files_;
  std::map<std::string, Maker> makers_;
  std::set<std::pair<std::chrono::system_clock::time_point, std::string>> by_use_;
  std::uint64_t bytes_ = 0;
};

StoreIndex::StoreIndex(fs::path folder) : folder_(std::move(folder)) {}

StoreIndex::~StoreIndex() {
  if (const State* const state = state_; state != nullptr && !state->is_inherited()) delete state;
}

// A fork may have caught another thread half way through a change, so a child starts afresh.
StoreIndex::State& StoreIndex::state() {
  State* current = state_;
  if (current != nullptr && !current->is_inherited()) return *current;
  auto made = std::make_unique<State>(folder_);
  return state_.compare_exchange_strong(current, made.get()) ? *made.release() : *current;
}

std::vector<StoreEntry> StoreIndex::refresh(const Namer& name_of) {
  State& own = state();
  return own.locked([&] {
    own.catch_up();
    return own.read_tokens(name_of);
  });
}

std::optional<StoreEntry> StoreIndex::best(const Namer& name_of, Tokens tokens,
                                           const std::set<std::string>& skipped) {
  State& own = state();
  return own.locked([&] { return own.best(name_of, tokens, skipped); });
}

void StoreIndex::trim(std::uint64_t bytes, const Namer& name_of, Tokens tokens) {
  State& own = state();
  own.locked([&] { own.trim(bytes, name_of, tokens); });
}

}  // namespace kvfork
