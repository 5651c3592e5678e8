#include "engine/loop/call.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include "scheduler/scheduler.h"

namespace kvfork {
namespace {

// Rows whose own tokens take several steps go last, so that short ones do not wait behind them.
// Then comes prefix order, so that shared tokens are still cached when the next row wants them.
bool starts_before(const Task* a, const Task* b) {
  const auto is_long = [](const Task* task) { return task->tokens.size() > StepLimits().max_rows; };
  if (is_long(a) != is_long(b)) return is_long(b);
  return std::tie(a->stem, a->tokens) < std::tie(b->stem, b->tokens);
}

}  // namespace

Call::Call(Tasks rows) : tasks(std::move(rows)), unfinished(tasks.size()) {
  news.reserve(tasks.size());
  start_order.reserve(tasks.size());
  for (const auto& task : tasks) {
    task->owner = this;
    progress.total += task->progress().total;
    start_order.push_back(task.get());
  }
  // A long call is sorted in runs, so that its results still come roughly in order.
  constexpr std::size_t kRun = 1024;
  for (std::size_t first = 0; first < tasks.size(); first += kRun) {
    const auto run = std::span(start_order).subspan(first, std::min(kRun, tasks.size() - first));
    std::ranges::stable_sort(run, starts_before);
  }
}

}  // namespace kvfork
