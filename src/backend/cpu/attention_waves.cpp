#include "backend/cpu/attention_waves.h"

#include <algorithm>

namespace kvfork::cpu {
namespace {

using kernels::kLanes;
using kernels::Line;

// Enough that the threads end together.
constexpr std::size_t kPiecesPerThread = 32;

}  // namespace

template <typename Count>
void AttentionWaves::Numbering::assign(const AttentionJob& job, const Count& count_of) {
  starts_.assign(1, 0);
  for (std::size_t index = 0; index < job.tasks(); ++index) {
    starts_.push_back(starts_.back() + count_of(AttentionTask(job, index)));
  }
}

AttentionTask AttentionWaves::Numbering::owner(const AttentionJob& job, std::size_t number) const {
  const auto next = std::ranges::upper_bound(starts_, number);
  return {job, static_cast<std::size_t>(next - starts_.begin()) - 1};
}

template <typename Visit>
void AttentionWaves::for_tiles(const AttentionJob& job, std::size_t cost,
                               const Visit& visit) const {
  job.context.for_rows(tiles_.size(), cost, [&](std::size_t tile, std::size_t end, std::size_t) {
    for (; tile < end; ++tile) {
      const AttentionTask task = tiles_.owner(job, tile);
      visit(task, tile - tiles_.first(task));
    }
  });
}

void AttentionWaves::run(const AttentionJob& job, Rows& out) {
  tiles_.assign(job, [](const AttentionTask& task) { return task.tiles(); });
  queries_.reserve(tiles_.size() * job.query_lines());
  totals_.reserve(tiles_.size() * job.state_lines());
  for_tiles(job, job.query_lines() * kLanes, [&](const AttentionTask& task, std::size_t tile) {
    task.pack(tile, queries(job, task, tile));
  });
  for (first_ = 0; first_ < job.plan.segments(job.attention.window); first_ = end_) {
    start_wave(job);
    attend(job);
    fold(job, out);
  }
}

// Waves grow longer as the tasks of short texts end.
void AttentionWaves::start_wave(const AttentionJob& job) {
  const std::size_t most_pairs = std::max(kWaveBytes / (job.state_lines() * sizeof(Line)),
                                          kPiecesPerThread * job.context.pool.size());
  std::size_t unfinished_tiles = 0;
  for (std::size_t index = 0; index < job.tasks(); ++index) {
    const AttentionTask task(job, index);
    if (task.segments() > first_) unfinished_tiles += task.tiles();
  }
  const std::size_t longest = ceil_div(most_pairs, unfinished_tiles);
  const std::size_t left = job.plan.segments(job.attention.window) - first_;
  end_ = first_ + ceil_div(left, ceil_div(left, longest));
  pairs_.assign(job,
                [&](const AttentionTask& task) { return segments_in_wave(task) * task.tiles(); });
  partial_states_.reserve(pairs_.size() * job.state_lines());
}

// Pairs go by task, segment and tile, so a thread's stretch reads each key from memory once.
void AttentionWaves::attend(const AttentionJob& job) {
  const std::size_t piece = ceil_div(pairs_.size(), kPiecesPerThread * job.context.pool.size());
  const auto attend_piece = [&](std::size_t index, std::size_t thread) {
    const std::size_t end = std::min(pairs_.size(), (index + 1) * piece);
    for (std::size_t pair = index * piece; pair < end; ++pair) {
      const AttentionTask task = pairs_.owner(job, pair);
      const std::size_t tile = (pair - pairs_.first(task)) % task.tiles();
      const std::size_t segment = first_ + (pair - pairs_.first(task)) / task.tiles();
      task.attend(segment, tile, queries(job, task, tile), state(job, task, tile, segment), thread);
    }
  };
  job.context.pool.run(ceil_div(pairs_.size(), piece), attend_piece, ThreadPool::Order::kStretches);
}

void AttentionWaves::fold(const AttentionJob& job, Rows& out) {
  const std::size_t cost = (end_ - first_) * job.state_lines() * kLanes;
  for_tiles(job, cost, [&](const AttentionTask& task, std::size_t tile) {
    Line* const total = state(job, task, tile, 0);
    const std::size_t end = first_ + segments_in_wave(task);
    for (std::size_t segment = std::max<std::size_t>(first_, 1); segment < end; ++segment) {
      task.fold(tile, total, state(job, task, tile, segment));
    }
    if (first_ < end && end == task.segments()) task.write(tile, total, out);
  });
}

std::size_t AttentionWaves::segments_in_wave(const AttentionTask& task) const {
  return std::clamp(task.segments(), first_, end_) - first_;
}

Line* AttentionWaves::queries(const AttentionJob& job, const AttentionTask& task,
                              std::size_t tile) const {
  return queries_.data() + (tiles_.first(task) + tile) * job.query_lines();
}

// The first segment's becomes the total. A tile's others lie together, for their fold.
Line* AttentionWaves::state(const AttentionJob& job, const AttentionTask& task, std::size_t tile,
                            std::size_t segment) const {
  if (segment == 0) return totals_.data() + (tiles_.first(task) + tile) * job.state_lines();
  const std::size_t place = pairs_.first(task) + tile * segments_in_wave(task) + segment - first_;
  return partial_states_.data() + place * job.state_lines();
}

}  // namespace kvfork::cpu
