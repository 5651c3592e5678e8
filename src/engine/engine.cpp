#include "engine/engine.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "kvfork/error.h"

namespace kvfork {

Engine::Engine(const std::shared_ptr<LoadedModel>& model, const ModelOptions& options)
    : info_(model->info),
      provenance_(model->provenance),
      page_bytes_(model->page_bytes),
      page_count_(model->page_count),
      model_(model),
      loop_(std::make_unique<Runner>(model)) {
  if (!options.store) return;
  store_ = std::make_unique<PrefixStore>(*options.store, options.store_limit, provenance_,
                                         [this](std::string warning) {
                                           const auto lock = loop_.lock();
                                           warnings_.push_back(std::move(warning));
                                         });
}

void Engine::run(const std::shared_ptr<Call>& call, const Watcher& watcher) {
  loop_.submit(call);
  try {
    for (bool is_over = false; !is_over;) {
      auto lock = loop_.lock();
      is_over = loop_.wait_for(lock, kWatchInterval, [&] { return call->unfinished == 0; });
      const Progress progress = call->progress;
      lock.unlock();
      if (watcher) watcher(progress);
    }
  } catch (...) {
    cancel(call);
    throw;
  }
}

void Engine::cancel(const std::shared_ptr<Call>& call) {
  loop_.post([call](Runner& runner) {
    for (const auto& task : call->tasks) runner.cancel(*task);
  });
}

void Engine::export_states(std::span<const PageId> pages, std::size_t first, std::size_t count,
                           TokenStates& out) const {
  const std::shared_ptr<const LoadedModel> model = model_.lock();
  loop_.check_open();
  out.resize(provenance_.shape, count);
  for (std::size_t at = 0; at < count;) {
    const std::size_t slot = (first + at) % kPageTokens;
    const std::size_t run = std::min(kPageTokens - slot, count - at);
    model->backend->export_states(pages[(first + at) / kPageTokens], slot, run, out, at);
    at += run;
  }
}

Token Engine::new_private_id() {
  const std::int64_t id = --last_private_id_;
  if (id < std::numeric_limits<Token>::min()) {
    throw Error("This model has imported two billion prefixes, its limit. Load it again.");
  }
  return static_cast<Token>(id);
}

std::vector<std::string> Engine::take_warnings() {
  const auto lock = loop_.lock();
  return std::exchange(warnings_, {});
}

}  // namespace kvfork
