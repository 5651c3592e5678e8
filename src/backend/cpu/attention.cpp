#include "backend/cpu/attention.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace kvfork::cpu {
namespace {

using kernels::Line;

// A group's queries and sums stay in the second-level cache beside a segment.
constexpr std::size_t kGroupTiles = 24;
// With fewer, their arithmetic would not hide the reading of the keys.
constexpr std::size_t kLeastGroupTiles = 6;
// Enough that the threads end together.
constexpr std::size_t kRoundsOfTasks = 8;

// Fewer than the most, if that cuts one text's rows into whole rounds of tasks.
std::size_t group_rows(const AttentionJob& job) {
  const std::size_t rows = job.qkv.rows();
  const std::size_t heads = job.shape().kv_heads;
  const std::size_t fan = job.attention.heads / heads;
  const std::size_t tile_rows = job.context.attention.attention_rows;
  const std::size_t most = ceil_div(kGroupTiles * tile_rows, fan);
  const std::size_t threads = job.context.pool.size();
  const std::size_t groups = round_up(ceil_div(rows, most), threads / std::gcd(threads, heads));
  const std::size_t even = round_up(ceil_div(rows, groups), tile_rows / std::gcd(tile_rows, fan));
  return even * fan < kLeastGroupTiles * tile_rows ? most : std::min(even, most);
}

// Whether whole tasks would, if they ran in rounds as long as the longest.
bool leaves_threads_idle(const AttentionJob& job) {
  const std::size_t heads = job.shape().kv_heads;
  const std::size_t threads = job.context.pool.size();
  if (heads % threads == 0 || job.plan.segments(job.attention.window) == 1) return false;
  std::size_t work = 0;
  std::size_t longest = 0;
  for (const AttentionPlan::Group& group : job.plan.groups()) {
    const std::size_t task = group.count * group.segments(job.attention.window);
    work += heads * task;
    longest = std::max(longest, task);
  }
  const std::size_t rounds = ceil_div(work, longest * threads);
  return rounds < kRoundsOfTasks && rounds * longest * threads > work + work / kRoundsOfTasks;
}

}  // namespace

SharedAttention::SharedAttention(const Context& context, const Pages& pages, const KeyWriter& keys)
    : context_(context),
      pages_(&pages),
      keys_(&keys),
      workspaces_(context.pool.size()),
      transient_slices_(context.pool.size()) {}

void SharedAttention::begin(const Batch& batch) { unplanned_ = &batch; }

void SharedAttention::run(const Rows& qkv, const Attention& attention, Rows& out) {
  const AttentionJob job = {context_, *pages_, *keys_, plan_, qkv, attention, transient_slices_};
  if (unplanned_ != nullptr) plan_.build(*std::exchange(unplanned_, nullptr), group_rows(job));
  out.reshape(qkv.rows(), attention.heads * job.shape().head_dim);
  if (leaves_threads_idle(job)) return waves_.run(job, out);

  // When tasks are many, a thread takes several heads in a row, and each prefetches for the next.
  const std::size_t tasks = job.tasks();
  const std::size_t run = std::clamp<std::size_t>(tasks / (kRoundsOfTasks * context_.pool.size()),
                                                  1, job.shape().kv_heads);
  context_.pool.run(ceil_div(tasks, run), [&](std::size_t index, std::size_t thread) {
    for (std::size_t task = index * run; task < std::min(tasks, (index + 1) * run); ++task) {
      run_whole(job, {job, task}, thread, out);
    }
  });
}

void SharedAttention::run_whole(const AttentionJob& job, const AttentionTask& task,
                                std::size_t thread, Rows& out) {
  // The state of the segment at hand, and then each tile's total and queries.
  const std::size_t state_lines = job.state_lines();
  const std::size_t tile_lines = state_lines + job.query_lines();
  Line* const next = workspaces_[thread].reserve(state_lines + task.tiles() * tile_lines);
  const auto total = [&](std::size_t tile) { return next + state_lines + tile * tile_lines; };
  const auto queries = [&](std::size_t tile) { return total(tile) + state_lines; };

  for (std::size_t tile = 0; tile < task.tiles(); ++tile) task.pack(tile, queries(tile));
  for (std::size_t segment = 0; segment < task.segments(); ++segment) {
    for (std::size_t tile = 0; tile < task.tiles(); ++tile) {
      task.attend(segment, tile, queries(tile), segment == 0 ? total(tile) : next, thread);
      if (segment > 0) task.fold(tile, total(tile), next);
    }
  }
  for (std::size_t tile = 0; tile < task.tiles(); ++tile) task.write(tile, total(tile), out);
}

}  // namespace kvfork::cpu
