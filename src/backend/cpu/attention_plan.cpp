#include "backend/cpu/attention_plan.h"

#include <algorithm>
#include <functional>

#include "backend/page_order.h"

namespace kvfork::cpu {
namespace {

bool share_a_page(const Chunk& a, const Chunk& b) {
  return !a.pages.empty() && !b.pages.empty() && a.pages.front() == b.pages.front();
}

}  // namespace

void AttentionPlan::build(const Batch& batch, std::size_t max_group_rows) {
  order_rows(batch);
  groups_.clear();
  for (std::size_t first = 0, end = 1; first < rows_.size(); first = end++) {
    const Chunk& leader = *rows_[first].chunk;
    while (end < rows_.size() &&
           (rows_[end].chunk == &leader || share_a_page(*rows_[end].chunk, leader))) {
      ++end;
    }
    add_groups(first, end - first, max_group_rows);
  }
  std::ranges::stable_sort(groups_, std::greater(), [&](const Group& group) {
    return group.count * (rows_[group.first + group.count - 1].position + 1);
  });
}

std::size_t AttentionPlan::segments(std::size_t window) const {
  std::size_t most = 0;
  for (const Group& group : groups_) most = std::max(most, group.segments(window));
  return most;
}

void AttentionPlan::order_rows(const Batch& batch) {
  chunks_.clear();
  for (const Chunk& chunk : batch.chunks) chunks_.push_back(&chunk);
  std::ranges::stable_sort(chunks_,
                           [](const Chunk* a, const Chunk* b) { return in_page_order(*a, *b); });
  rows_.clear();
  for (const Chunk* chunk : chunks_) {
    for (std::size_t i = 0; i < chunk->count; ++i) {
      rows_.push_back({chunk->row + i, chunk->position + i, chunk});
    }
  }
}

void AttentionPlan::add_groups(std::size_t first, std::size_t count, std::size_t max_group_rows) {
  for (const std::size_t end = first + count; first < end; first += max_group_rows) {
    Group group{.first = first, .count = std::min(max_group_rows, end - first)};
    const auto [nearest, furthest] =
        std::ranges::minmax(std::span(rows_).subspan(first, group.count), {}, &Row::position);
    group.least_position = nearest.position;
    group.end_segment = furthest.position / kernels::kSegmentTokens + 1;
    groups_.push_back(group);
  }
}

}  // namespace kvfork::cpu
