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

// Keeps a lease among the runner's Holds for as long as it lives.
class Hold {
 public:
  explicit Hold(std::shared_ptr<Engine> engine)
      : engine_(std::move(engine)),
        id_(engine_->new_hold_id()),
        release_([id = id_](Runner& runner) { runner.holds().release(id); }) {}
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() { engine_->loop().post(std::move(release_)); }

  std::uint64_t id() const { return id_; }

  std::vector<PageId> pages;

 private:
  std::shared_ptr<Engine> engine_;
  std::uint64_t id_;
  Command release_;
};

// Which states a run of positions has.
struct Lineage {
  std::vector<Token> tokens;  // As users see them.
  // As the tree knows them: the tokens, or private ids where those would give other states.
  std::vector<Token> keys;
  std::size_t first_hidden = 0;

  bool is_reproducible() const { return keys == tokens; }
};

struct Prefix::State {
  std::shared_ptr<Engine> engine;
  std::shared_ptr<const Lineage> lineage;
  std::string annotation;
  std::size_t cached_tokens = 0;
  std::optional<std::filesystem::path> stored_at;

  // Guarded by the loop's mutex. A prefix that is in the store has no hold: it may leave memory.
  std::shared_ptr<const Hold> hold;
  bool is_released = false;
};

}  // namespace kvfork
