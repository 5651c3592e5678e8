#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "engine/load/loaded_model.h"
#include "engine/loop/active_calls.h"
#include "engine/loop/pinned_prefixes.h"
#include "scheduler/scheduler.h"

namespace kvfork {

// How long a blocked request keeps its place and its pages, before it is parked.
inline constexpr std::chrono::milliseconds kPatience{200};

// Runs steps: plan, run, commit. It owns the cache and the scheduler, and is used by one thread.
// A step that cannot be planned or run is rolled back, and its requests end with the error.
class Runner {
 public:
  Runner(std::shared_ptr<LoadedModel> model, const ModelOptions& options, StepShape shape);

  LoadedModel& model() const { return *model_; }
  std::size_t step_rows() const { return limits_.max_rows; }
  ActiveCalls& calls() { return calls_; }
  PinnedPrefixes& pins() { return pins_; }

  // Returns false if it has nothing to do until it is told something.
  bool step() noexcept;
  // If so, it needs another step after kPatience, even if it is told nothing.
  bool needs_waking() const { return scheduler_.has_blocked() || pins_.has_unclaimed(); }

  Stats stats();
  void clear_cache();

 private:
  using Clock = std::chrono::steady_clock;

  bool plan_and_run() noexcept;
  void trim_cache() noexcept;
  template <typename Predicate>
  bool park_blocked(Predicate gives_way);  // Returns whether there were any.
  void draft();
  // These return false if the step must be rolled back, and have then ended whoever is at fault.
  bool run(const Plan& plan);
  bool import_states(const Plan& plan);
  bool import_snapshots(const Plan& plan);
  bool check_replays(const Plan& plan);
  bool select_heads(const Plan& plan);
  // Returns each chunk's request.
  std::vector<Request*> build_batch(const Plan& plan);
  void add_rows(const Request& request, Chunk chunk);
  void run_heads(const Plan& plan);
  void fail(const Plan& plan, const std::exception_ptr& error);
  void commit(const Turn& turn, std::span<const Reduced> answers);
  void settle(Request& request, const Turn& turn);
  void start_round(Request& request);
  void drop_untried_drafts();
  bool relieve_starved(Request& request);

  std::shared_ptr<LoadedModel> model_;
  StepLimits limits_;
  ForwardPass forward_;
  PrefixTree tree_;
  Scheduler scheduler_;
  ActiveCalls calls_;
  PinnedPrefixes pins_;
  std::size_t max_used_once_;  // In pages: what finished requests that were never reused may keep.

  // Of the step at hand.
  std::vector<Request*> drafting_;
  Batch batch_;
  std::vector<Reduced> answers_;

  double work_per_second_;
  Stats stats_;
};

}  // namespace kvfork
