// The ways to make a Prefix. Each ends as the same kind of path in the tree.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/loop/submission.h"
#include "engine/prefix/prompt.h"

namespace kvfork {

class PrefixMaker {
 public:
  using State = std::shared_ptr<Prefix::State>;

  PrefixMaker(std::shared_ptr<Engine> engine, std::string annotation, const Watcher& watcher);

  State from_tokens(const Prompt& prompt);
  State from_embeddings(std::span<const float> embeddings, const std::optional<Prefix>& after);
  State from_keys(std::span<const LayerKeysValues> layers, std::size_t length,
                  std::vector<Token> tokens);
  State from_adapter(const std::filesystem::path& folder);
  State from_file(const std::filesystem::path& file);

  // Brings a prefix back into memory, if it may have left, and pins it for a moment.
  std::shared_ptr<const PrefixPin> borrow(const Prefix& prefix);

 private:
  // `input` has only its sources, and what they hold.
  State import(PrefixIds ids, TaskInput input);
  // Runs the task, and pins its tokens.
  State compute(std::shared_ptr<Task> task, std::shared_ptr<const PrefixIds> ids,
                bool is_temporary = false);
  // If the watcher cancels it, the store gets the finished part.
  State compute_and_store(std::shared_ptr<Task> task, const std::shared_ptr<const PrefixIds>& ids,
                          const std::optional<PrefixStore::Match>& match);
  State state_of(std::shared_ptr<const PrefixIds> ids, std::shared_ptr<PrefixPin> pin,
                 Outcome outcome) const;
  std::optional<std::filesystem::path> put(const Prefix::State& state, const PrefixHeader& header,
                                           const std::optional<PrefixStore::Match>& match,
                                           const Watcher& watcher);
  void put_unfinished(const Prefix::State& state, std::size_t length,
                      const std::optional<PrefixStore::Match>& match) noexcept;

  std::shared_ptr<Engine> engine_;
  std::string annotation_;
  const Watcher* watcher_;
};

PrefixHeader header_of(const Prefix::State& state, const PrefixPin& pin);
// These read a pinned prefix, and run the watcher as they go. They refer to all three arguments.
StateReader reader_of(const Prefix::State& state, const PrefixPin& pin, const Watcher& watcher);
SnapshotReader snapshots_of(const Prefix::State& state, const PrefixPin& pin,
                            const Watcher& watcher);

}  // namespace kvfork
