#include "engine/loop/call.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

namespace kvfork {
namespace {

// A hybrid keeps its state where a call's requests part, or the second would replay up to there.
void mark_fork(std::vector<Request>& requests) {
  const Request& first = requests.front();
  std::span<const Token> shared = first.tokens;
  for (const Request& request : requests) {
    if (request.prefix != first.prefix || request.prefix_length != first.prefix_length) return;
    shared = {shared.begin(), std::ranges::mismatch(shared, request.tokens).in1};
  }
  if (shared.size() < kLeastTokensToFork) return;
  for (Request& request : requests) request.call_fork = first.prefix_length + shared.size();
}

}  // namespace

Call::Call(const Tasks& tasks, Pinning wanted, std::size_t step_rows)
    : pinning(std::move(wanted)), unfinished(tasks.size()) {
  requests.reserve(tasks.size());
  start_order.reserve(tasks.size());
  std::span<Request> peers;
  for (const auto& task : tasks) {
    TaskInput input = task->take_input();
    Request* const next = requests.data() + requests.size();
    if (next == peers.data() + peers.size() || peers.empty()) peers = {next, input.peers};
    Request& request = requests.emplace_back(task, std::move(input), *this);
    request.peers = peers;
    progress.total += request.progress().total;
    start_order.push_back(&request);
  }
  if (requests.size() > 1) mark_fork(requests);

  // Requests whose own tokens take several steps go last, so that short ones do not wait behind
  // them. Then comes prefix order, so that shared tokens are still cached when the next wants them.
  const auto starts_before = [&](const Request* a, const Request* b) {
    const auto is_long = [&](const Request* request) { return request->tokens.size() > step_rows; };
    if (is_long(a) != is_long(b)) return is_long(b);
    return std::tie(a->prefix, a->tokens) < std::tie(b->prefix, b->tokens);
  };
  // A long call is sorted in runs, so that its results still come roughly in order.
  constexpr std::size_t kRun = 1024;
  for (std::size_t first = 0; first < tasks.size(); first += kRun) {
    const auto run = std::span(start_order).subspan(first, std::min(kRun, tasks.size() - first));
    std::ranges::stable_sort(run, starts_before);
  }
}

}  // namespace kvfork
