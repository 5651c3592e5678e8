#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvfork/types.h"

namespace kvfork {

// Keys and values of one layer in transformers' layout: each [kv_heads, tokens, head_dim], with the
// keys already rotated.
struct LayerKeysValues {
  std::span<const float> keys;
  std::span<const float> values;
};

// The keys, values and hidden states of a run of tokens. It never changes. Copies share one hold on
// the cache, which ends with the last copy or with release(). Safe to use from any thread.
class Prefix {
 public:
  struct State;
  explicit Prefix(std::shared_ptr<State> state);

  std::size_t size() const;
  std::span<const Token> tokens() const;
  // The bytes of its keys, values and hidden states, and of a hybrid's snapshots.
  std::size_t nbytes() const;
  // How many of its tokens were not computed to make it.
  std::size_t cached_tokens() const;
  // The caller's own text, which is saved and loaded with the prefix.
  const std::string& annotation() const;
  // The first position that has a hidden state. Imported keys have none.
  std::size_t first_hidden() const;
  // Its file in the model's store, if it has one.
  std::optional<std::filesystem::path> stored_at() const;

  // Fills `out`, [size(), hidden_size], with the final normalised states.
  void copy_hidden(std::span<float> out, const Watcher& watcher = {}) const;
  // Fills `out`, [layers, 2, kv_heads, size(), head_dim], with the keys and then the values.
  // Throws InputError for a hybrid, and for a model whose layers differ in shape.
  void copy_keys_values(std::span<float> out, const Watcher& watcher = {}) const;
  // Replaces only a prefix file, or an empty one. After a crash it is the old file or the new one.
  void save(const std::filesystem::path& file, const Watcher& watcher = {}) const;

  // Ends the hold for every copy. Calls that already use the prefix run to their end.
  void release() const;
  bool released() const;

  const std::shared_ptr<State>& state() const { return state_; }

 private:
  std::shared_ptr<State> state_;
};

// Tokens, and what comes before them.
struct Prompt {
  std::vector<Token> tokens;
  std::optional<Prefix> prefix;
  // Uses only this many tokens of the prefix: for a seam where the joined text tokenises otherwise.
  std::optional<std::size_t> prefix_length;
};

}  // namespace kvfork
