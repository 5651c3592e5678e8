// What stands behind a Prefix.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/loop/engine.h"
#include "kvfork/prefix.h"

namespace kvfork {

// Keeps a lease among the runner's PinnedPrefixes for as long as it lives.
class PrefixPin {
 public:
  explicit PrefixPin(std::shared_ptr<Engine> engine)
      : engine_(std::move(engine)),
        id_(engine_->new_pin_id()),
        release_(Engine::releasing_pin(id_)) {}
  PrefixPin(const PrefixPin&) = delete;
  PrefixPin& operator=(const PrefixPin&) = delete;
  ~PrefixPin() { engine_->loop().post(std::move(release_)); }

  std::uint64_t id() const { return id_; }

  std::vector<PageId> pages;
  std::vector<HeldSnapshot> snapshots;

 private:
  std::shared_ptr<Engine> engine_;
  std::uint64_t id_;
  Command release_;
};

// Which states a run of positions has.
struct PrefixIds {
  std::vector<Token> tokens;  // As users see them.
  // As the tree knows them: the tokens, or private ids where those would give other states.
  std::vector<Token> cache_ids;
  std::size_t first_hidden = 0;

  bool is_reproducible() const { return cache_ids == tokens; }
};

struct Prefix::State {
  std::shared_ptr<Engine> engine;
  std::shared_ptr<const PrefixIds> ids;
  std::string annotation;
  std::size_t cached_tokens = 0;
  std::optional<std::filesystem::path> stored_at;
  std::vector<std::size_t> snapshots;  // The positions that had one when it was made.

  // Guarded by the loop's mutex. A prefix that is in the store has no pin: it may leave memory.
  std::shared_ptr<const PrefixPin> pin;
  bool is_released = false;
};

}  // namespace kvfork
