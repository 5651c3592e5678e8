// From a caller's Prompt to the start of a task.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "engine/loop/task.h"
#include "engine/prefix/prefix_state.h"

namespace kvfork {

// A checked prompt, which keeps its prefix alive.
class CheckedPrompt {
 public:
  // Throws unless the prefix is this partition's and unreleased, and the ids are in the vocabulary.
  CheckedPrompt(Engine& engine, const Prompt& prompt);

  const ModelInfo& info() const { return engine_->info(); }
  std::size_t size() const { return prefix_length_ + tokens_.size(); }
  std::span<const Token> prefix() const;
  std::span<const Token> tokens() const { return tokens_; }
  PrefixIds ids() const;
  // Of the whole prefix, however little of it is used. Null if there is none.
  const std::shared_ptr<const PrefixIds>& prefix_ids() const { return prefix_; }
  // The fewest positions after which a token can be predicted.
  std::size_t first_predicting() const;

  // Throws unless `length` positions fit the context and the memory budget.
  void check_fits(std::size_t length) const;
  // The same for a prefix that is to be held.
  void check_holds(std::size_t length) const;
  // Throws unless the state after `length` positions can predict a token.
  void check_predicts(std::size_t length) const;
  void check_has_head() const;
  void check_layer(std::size_t layer) const;

  // A sequence of the first `length` positions.
  TaskInput task_input(std::size_t length) const;
  // The same, where only `depth` layers run from position `own` on. That is the prefix's end, or a
  // token of it. Unless `is_private`, other sequences of that depth share what it computes.
  TaskInput task_input(std::size_t length, std::size_t own, std::size_t depth,
                       bool is_private) const;

 private:
  void check_pages(std::size_t length, std::size_t pages) const;

  Engine* engine_;
  std::span<const Token> tokens_;
  std::shared_ptr<const PrefixIds> prefix_;
  std::size_t prefix_length_ = 0;
  std::shared_ptr<const PrefixPin> pin_;
  std::span<const std::size_t> snapshots_;  // The prefix's.
};

// Has a task read its importable states from a file of the store. If `match` is empty, the file is
// looked for when it is first needed. Whatever goes wrong, the states are computed instead.
void import_from_store(TaskInput& input, std::shared_ptr<PrefixStore> store,
                       std::shared_ptr<const PrefixIds> ids,
                       std::optional<PrefixStore::Match> match = {});

}  // namespace kvfork
