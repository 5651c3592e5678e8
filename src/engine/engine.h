#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/step_loop.h"
#include "kvfork/model.h"
#include "store/prefix_store.h"

namespace kvfork {

// How often a blocking call runs its watcher.
inline constexpr std::chrono::milliseconds kWatchInterval{50};

// What a model shares with its prefixes, streams and branches, which may outlive it. Closing frees
// the weights and the cache, and leaves this shell. Any thread may use it.
class Engine {
 public:
  Engine(const std::shared_ptr<LoadedModel>& model, const ModelOptions& options);

  const ModelInfo& info() const { return info_; }
  const Provenance& provenance() const { return provenance_; }
  std::size_t page_bytes() const { return page_bytes_; }
  std::size_t page_count() const { return page_count_; }
  StepLoop& loop() { return loop_; }
  PrefixStore* store() { return store_.get(); }  // Null if there is none.

  // Submits the call and waits for its end. If the watcher throws, the call is cancelled.
  void run(const std::shared_ptr<Call>& call, const Watcher& watcher);
  void cancel(const std::shared_ptr<Call>& call);

  // Reads held slots on the calling thread, beside whatever steps are running.
  void export_states(std::span<const PageId> pages, std::size_t first, std::size_t count,
                     TokenStates& out) const;

  std::uint64_t new_hold_id() { return ++holds_made_; }
  // An id that no token and no other prefix has. In the tree it stands for states that plain tokens
  // would not reproduce, so that they never answer for plain tokens.
  Token new_private_id();

  std::vector<std::string> take_warnings();

 private:
  ModelInfo info_;
  Provenance provenance_;
  std::size_t page_bytes_;
  std::size_t page_count_;
  std::weak_ptr<const LoadedModel> model_;
  std::atomic<std::uint64_t> holds_made_ = 0;
  std::atomic<std::int64_t> last_private_id_ = kNoToken;
  std::vector<std::string> warnings_;  // Guarded by the loop's mutex.
  std::unique_ptr<PrefixStore> store_;
  StepLoop loop_;
};

// Keeps a lease in the runner for as long as it lives.
class Hold {
 public:
  explicit Hold(std::shared_ptr<Engine> engine)
      : engine_(std::move(engine)), id_(engine_->new_hold_id()) {}
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() {
    engine_->loop().post([id = id_](Runner& runner) { runner.release(id); });
  }

  std::uint64_t id() const { return id_; }

  std::vector<PageId> pages;

 private:
  std::shared_ptr<Engine> engine_;
  std::uint64_t id_;
};

}  // namespace kvfork
