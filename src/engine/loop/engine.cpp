#include "engine/loop/engine.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/arithmetic.h"
#include "engine/loop/runner.h"
#include "kvfork/error.h"

namespace kvfork {

Engine::Core::Core(const std::shared_ptr<LoadedModel>& loaded, const ModelOptions& options)
    : info(loaded->info),
      provenance(loaded->provenance),
      page_bytes(loaded->page_bytes),
      page_count(loaded->page_count),
      takes_input_vectors(!loaded->transformer.needs.reads_token_ids),
      model(loaded),
      loop(std::make_unique<Runner>(loaded, options, loaded->backend->step_shape())) {}

Engine::Engine(const std::shared_ptr<LoadedModel>& model, const ModelOptions& options)
    : core_(std::make_shared<Core>(model, options)) {
  core_->warnings = model->warnings;
  if (!options.store) return;
  store_ = std::make_shared<PrefixStore>(*options.store, options.store_limit, provenance(),
                                         [core = core_.get()](std::string warning) {
                                           const auto lock = core->loop.lock();
                                           core->warnings.push_back(std::move(warning));
                                         });
}

Engine::Engine(const Engine& other, const std::string& partition) : core_(other.core_) {
  if (partition.empty()) throw InputError("The partition's name is empty. Give it one.");
  loop().check_open();
  if (other.store_) store_ = other.store_->partition(partition);
  const auto lock = loop().lock();
  partition_ = core_->partitions.try_emplace(partition, core_->partitions.size() + 1).first->second;
}

std::size_t Engine::pages_for(std::size_t length) const {
  const std::size_t interval = info().snapshot_interval;
  const std::size_t snapshots = interval == 0 ? 0 : ceil_div(length, interval);
  return ceil_div(length, kPageTokens) + snapshots * (info().snapshot_bytes / page_bytes());
}

Stats Engine::stats() const {
  Stats stats;
  loop().call([&](Runner& runner) { stats = runner.stats(); });
  return stats;
}

void Engine::clear_cache() const {
  loop().call([](Runner& runner) { runner.clear_cache(); });
}

void Engine::export_states(std::span<const PageId> pages, std::size_t first, std::size_t count,
                           TokenStates& out) const {
  // It puts off the freeing of the pages.
  const std::shared_ptr<const LoadedModel> model = core_->model.lock();
  loop().check_open();
  out.resize(provenance().shape, count);
  for (std::size_t at = 0; at < count;) {
    const std::size_t slot = (first + at) % kPageTokens;
    const std::size_t run = std::min(kPageTokens - slot, count - at);
    model->backend->export_states(pages[(first + at) / kPageTokens], slot, run, out, at);
    at += run;
  }
}

void Engine::export_snapshot(std::span<const PageId> pages, std::span<float> out) const {
  const std::shared_ptr<const LoadedModel> model = core_->model.lock();
  loop().check_open();
  model->backend->extensions().export_snapshot(pages, out);
}

Command Engine::releasing_pin(std::uint64_t id) {
  return Command([id](Runner& runner) { runner.pins().release(id); });
}

Command Engine::making_pin_lasting(std::uint64_t id) {
  return Command([id](Runner& runner) { runner.pins().make_lasting(id); });
}

Token Engine::new_private_id() {
  const std::int64_t id = --core_->last_private_id;
  if (id < std::numeric_limits<Token>::min()) {
    throw Error("This model has imported two billion prefixes, its limit. Load it again.");
  }
  return static_cast<Token>(id);
}

std::vector<std::string> Engine::take_warnings() {
  const auto lock = loop().lock();
  return std::exchange(core_->warnings, {});
}

}  // namespace kvfork
