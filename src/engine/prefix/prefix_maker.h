// The ways to make a Prefix. Each ends as the same kind of path in the tree.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/prefix/prompt.h"

namespace kvfork {

class PrefixMaker {
 public:
  PrefixMaker(std::shared_ptr<Engine> engine, std::string annotation, const Watcher& watcher);

  Prefix from_tokens(const Prompt& prompt);
  Prefix from_embeddings(std::span<const float> embeddings, const std::optional<Prefix>& after);
  Prefix from_keys(std::span<const LayerKeysValues> layers, std::size_t length,
                   std::vector<Token> tokens);
  Prefix from_adapter(const std::filesystem::path& folder);
  Prefix from_file(const std::filesystem::path& file);

  // Brings a prefix back into memory, if it may have left, and holds it for a moment.
  std::shared_ptr<const Hold> borrow(const Prefix& prefix);

 private:
  std::shared_ptr<Prefix::State> import(Lineage lineage, StateSource source);
  std::shared_ptr<Prefix::State> hold(std::unique_ptr<Task> task,
                                      std::shared_ptr<const Lineage> lineage);
  std::shared_ptr<Prefix::State> hold(std::unique_ptr<Task> task,
                                      std::shared_ptr<const Lineage> lineage,
                                      const Watcher& watcher);
  // If the watcher cancels it, the store gets the finished part.
  std::shared_ptr<Prefix::State> hold_and_store(std::unique_ptr<Task> task,
                                                const std::shared_ptr<const Lineage>& lineage,
                                                const std::optional<PrefixStore::Match>& match);
  std::optional<std::filesystem::path> put(const Prefix::State& state, const PrefixHeader& header,
                                           const std::optional<PrefixStore::Match>& match,
                                           const Watcher& watcher);
  void put_unfinished(const Prefix::State& state, std::size_t length,
                      const std::optional<PrefixStore::Match>& match) noexcept;

  std::shared_ptr<Engine> engine_;
  std::string annotation_;
  const Watcher* watcher_;
  Progress last_progress_;
};

PrefixHeader header_of(const Prefix::State& state);
// Reads a held prefix, and runs the watcher as it goes. It refers to all three arguments.
StateReader reader_of(const Prefix::State& state, const Hold& hold, const Watcher& watcher);

}  // namespace kvfork
