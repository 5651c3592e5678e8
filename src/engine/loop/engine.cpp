#include "engine/loop/engine.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/loop/submission.h"
#include "kvfork/error.h"

namespace kvfork {

Engine::Core::Core(const std::shared_ptr<LoadedModel>& loaded, const ModelOptions& options)
    : info(loaded->info),
      provenance(loaded->provenance),
      page_bytes(loaded->page_bytes),
      page_count(loaded->page_count),
      model(loaded),
      loop(std::make_unique<Runner>(loaded, options)) {}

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

std::shared_ptr<Call> Engine::run(Tasks tasks, const Watcher& watcher) {
  const Submission submission(loop(), std::move(tasks));
  const Call& call = *submission.call();
  for (bool is_over = false; !is_over;) {
    auto lock = loop().lock();
    is_over = loop().wait_for(lock, kWatchInterval, [&] { return call.unfinished == 0; });
    const Progress progress = call.progress;
    lock.unlock();
    if (watcher) watcher(progress);
  }
  return submission.call();
}

std::shared_ptr<Call> Engine::run(std::unique_ptr<Task> task, const Watcher& watcher) {
  Tasks tasks;
  tasks.push_back(std::move(task));
  std::shared_ptr<Call> call = run(std::move(tasks), watcher);
  if (call->tasks.front()->error) std::rethrow_exception(call->tasks.front()->error);
  return call;
}

std::shared_ptr<const LoadedModel> Engine::keep_model() const {
  std::shared_ptr<const LoadedModel> model = core_->model.lock();
  loop().check_open();
  return model;
}

void Engine::export_states(std::span<const PageId> pages, std::size_t first, std::size_t count,
                           TokenStates& out) const {
  const std::shared_ptr<const LoadedModel> model = keep_model();
  out.resize(provenance().shape, count);
  for (std::size_t at = 0; at < count;) {
    const std::size_t slot = (first + at) % kPageTokens;
    const std::size_t run = std::min(kPageTokens - slot, count - at);
    model->backend->export_states(pages[(first + at) / kPageTokens], slot, run, out, at);
    at += run;
  }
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
