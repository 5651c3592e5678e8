// The ways to make a Prefix. Each ends as the same kind of path in the tree.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/loop/pending_state.h"
#include "engine/prefix/prompt.h"

namespace kvfork {

// A copy of it finishes each call that it starts.
class PrefixMaker {
 public:
  PrefixMaker(std::shared_ptr<Engine> engine, std::string annotation);

  Pending<Prefix> from_tokens(const Prompt& prompt) const;
  Pending<Prefix> from_embeddings(std::span<const float> embeddings,
                                  const std::optional<Prefix>& after) const;
  Pending<Prefix> from_keys(std::span<const LayerKeysValues> layers, std::size_t length,
                            std::vector<Token> tokens) const;
  Prefix from_adapter(const std::filesystem::path& folder, const Watcher& watcher) const;
  Pending<Prefix> from_file(const std::filesystem::path& file) const;

  // Brings a prefix back into memory, if it may have left, and pins it for a moment. Until the pin
  // goes, the caller's watcher must run as a PinWatcher.
  std::shared_ptr<const PrefixPin> borrow(const Prefix& prefix, const Watcher& watcher) const;

 private:
  using State = std::shared_ptr<Prefix::State>;
  using Ids = std::shared_ptr<const PrefixIds>;
  using Match = std::optional<PrefixStore::Match>;

  // `input` has only its sources, and what they hold. `check` runs last, and may throw.
  Pending<Prefix> import(PrefixIds ids, TaskInput input, std::function<void()> check = {}) const;
  // Runs the task, and pins its tokens.
  Pending<Prefix> compute(std::shared_ptr<Task> task, Ids ids, bool is_temporary = false,
                          std::function<void()> check = {}) const;
  // If the watcher cancels it, the store gets the finished part.
  Prefix wait_and_store(Submission& submission, const Ids& ids,
                        const std::shared_ptr<PrefixPin>& pin, const Match& match,
                        const Watcher& watcher) const;
  State state_of(Ids ids, std::shared_ptr<PrefixPin> pin, Outcome outcome) const;
  std::optional<std::filesystem::path> put(const Prefix::State& state, const PrefixHeader& header,
                                           const Match& match, const Watcher& watcher) const;
  void put_unfinished(const Prefix::State& state, std::size_t length,
                      const Match& match) const noexcept;

  std::shared_ptr<Engine> engine_;
  std::string annotation_;
};

PrefixHeader header_of(const Prefix::State& state, const PrefixPin& pin);
// These read a pinned prefix, and run the watcher as they go. They refer to all three arguments.
StateReader reader_of(const Prefix::State& state, const PrefixPin& pin, const Watcher& watcher);
SnapshotReader snapshots_of(const Prefix::State& state, const PrefixPin& pin,
                            const Watcher& watcher);

}  // namespace kvfork
