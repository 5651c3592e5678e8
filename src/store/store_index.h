// What one process knows of a store's files, so that a lookup or a write need not visit them all.
// It is made from the files, and kept up by the change log and by a scan every few seconds. It only
// points to files: whoever opens one checks it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "kvfork/types.h"
#include "store/store_folder.h"

namespace kvfork {

inline std::size_t count_shared(std::span<const Token> first, std::span<const Token> second) {
  return std::ranges::mismatch(first, second).in1 - first.begin();
}

// Safe to use from any thread, and after a fork. The folder's refusals are FileErrors.
class StoreIndex {
 public:
  // The names that one maker gives to runs of tokens.
  using Namer = std::function<StoreName(std::span<const Token>)>;

  explicit StoreIndex(std::filesystem::path folder);
  StoreIndex(const StoreIndex&) = delete;
  StoreIndex& operator=(const StoreIndex&) = delete;
  ~StoreIndex();

  // Catches up with the folder, and reads the tokens of the maker's new files. Returns those whose
  // tokens are not what their names say.
  std::vector<StoreEntry> refresh(const Namer& name_of);
  // Follows refresh(). The maker's file that shares the most leading tokens, if any shares one.
  std::optional<StoreEntry> best(const Namer& name_of, std::span<const Token> tokens,
                                 const std::set<std::string>& skipped);
  // Deletes the store's own files, but not that of `tokens`, until the rest take `bytes` at most.
  // If that file is there, those that it continues go first. Then go the least recently used.
  void trim(std::uint64_t bytes, const Namer& name_of, std::span<const Token> tokens);

 private:
  class State;

  State& state();

  std::filesystem::path folder_;
  std::atomic<State*> state_ = nullptr;  // Owned, if this process made it.
};

}  // namespace kvfork
