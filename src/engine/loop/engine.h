#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/page.h"
#include "engine/loop/step_loop.h"
#include "kvfork/model.h"
#include "store/prefix_store.h"

namespace kvfork {

struct LoadedModel;

// What a model shares with its prefixes, streams and branches, which may outlive it. Closing frees
// the weights and the cache, and leaves this shell. Any thread may use it. Each view of a partition
// has an engine of its own, around the one core.
class Engine {
 public:
  Engine(const std::shared_ptr<LoadedModel>& model, const ModelOptions& options);
  Engine(const Engine& other, const std::string& partition);

  const ModelInfo& info() const { return core_->info; }
  const Provenance& provenance() const { return core_->provenance; }
  std::size_t page_bytes() const { return core_->page_bytes; }
  std::size_t page_count() const { return core_->page_count; }
  // Those that holding a prefix of that length takes, its snapshots included.
  std::size_t pages_for(std::size_t length) const;
  bool takes_input_vectors() const { return core_->takes_input_vectors; }
  StepLoop& loop() const { return core_->loop; }
  bool has_model_of(const Engine& other) const { return core_ == other.core_; }
  std::size_t partition() const { return partition_; }                  // 0 is the model's own.
  const std::shared_ptr<PrefixStore>& store() const { return store_; }  // Null if there is none.

  // These two wait for the step at hand.
  Stats stats() const;
  void clear_cache() const;

  // Reads pinned slots on the calling thread, beside whatever steps are running.
  void export_states(std::span<const PageId> pages, std::size_t first, std::size_t count,
                     TokenStates& out) const;
  void export_snapshot(std::span<const PageId> pages, std::span<float> out) const;

  std::uint64_t new_pin_id() { return ++core_->pins_made; }
  // To be posted. A pin that was never made is ignored.
  static Command releasing_pin(std::uint64_t id);
  static Command making_pin_lasting(std::uint64_t id);
  // An id that no token and no other prefix has. In the tree it stands for states that plain tokens
  // would not reproduce, so that they never answer for plain tokens.
  Token new_private_id();

  std::vector<std::string> take_warnings();

 private:
  struct Core {
    Core(const std::shared_ptr<LoadedModel>& loaded, const ModelOptions& options);

    ModelInfo info;
    Provenance provenance;
    std::size_t page_bytes;
    std::size_t page_count;
    bool takes_input_vectors;
    std::weak_ptr<const LoadedModel> model;
    std::atomic<std::uint64_t> pins_made = 0;
    std::atomic<std::int64_t> last_private_id = kNoToken;
    // The loop's mutex guards these two.
    std::vector<std::string> warnings;
    std::unordered_map<std::string, std::size_t> partitions;
    StepLoop loop;
  };

  std::shared_ptr<Core> core_;
  std::size_t partition_ = 0;
  std::shared_ptr<PrefixStore> store_;
};

}  // namespace kvfork
