#include "backend/cpu/attention_task.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

namespace kvfork::cpu {
namespace {

using kernels::AttentionState;
using kernels::kLanes;
using kernels::kSegmentPages;
using kernels::kSegmentTokens;
using kernels::Line;
using kernels::SegmentView;

AttentionState state_at(Line* lines) {
  return {.weighted = lines + 2, .peak = lines, .mass = lines + 1};
}

}  // namespace

std::size_t AttentionJob::query_lines() const {
  return round_up(shape().head_dim, kernels::kOperandDepthStep) / context.attention.line_depth *
         context.attention.attention_rows;
}

std::size_t AttentionJob::state_lines() const {
  return 2 + ceil_div(shape().head_dim, kLanes) * context.attention.attention_rows;
}

AttentionTask::AttentionTask(const AttentionJob& job, std::size_t index)
    : job_(job),
      index_(index),
      head_dim_(job.shape().head_dim),
      fan_(job.attention.heads / job.shape().kv_heads),
      head_(index % job.shape().kv_heads),
      group_(job.plan.groups()[index / job.shape().kv_heads]),
      slice_offset_(job.pages.slice_offset(job.attention.layer, head_)),
      tiling_(group_.count * fan_, job.context.attention.attention_rows) {}

const AttentionPlan::Row* AttentionTask::first_row(std::size_t tile) const {
  return &job_.plan.rows()[group_.first + tile * tiling_.tile_rows / fan_];
}

// Calls visit(lane, the batch's row, the query head's offset in that row).
template <typename Visit>
void AttentionTask::for_queries(const Rows& touched, std::size_t tile, const Visit& visit) const {
  const AttentionPlan::Row* const end = first_row(0) + group_.count;
  const AttentionPlan::Row* row = first_row(tile);
  std::size_t fan_index = tile * tiling_.tile_rows % fan_;
  for (std::size_t lane = 0; lane < tiling_.height(tile); ++lane) {
    const std::size_t offset = (head_ * fan_ + fan_index) * head_dim_;
    if (std::cmp_less(Rows::kRowsAhead, end - row)) {
      touched.prefetch(row[Rows::kRowsAhead].row, offset, head_dim_);
    }
    visit(lane, row->row, offset);
    if (++fan_index == fan_) {
      fan_index = 0;
      ++row;
    }
  }
}

void AttentionTask::pack(std::size_t tile, Line* queries) const {
  for_queries(job_.qkv, tile, [&](std::size_t lane, std::size_t row, std::size_t offset) {
    std::array<float, kMaxHeadDim> scratch;
    const float* query = job_.keys.encode(job_.qkv[row] + offset, row, job_.attention,
                                          job_.attention.query_norm.get(), scratch.data());
    job_.context.attention.pack_row(query, head_dim_, queries + lane, tiling_.height(tile));
  });
}

void AttentionTask::attend(std::size_t segment, std::size_t tile, const Line* queries, Line* out,
                           std::size_t thread) const {
  segment += group_.first_segment(job_.attention.window);
  const std::size_t height = tiling_.height(tile);
  std::array<SegmentView, kernels::kMaxAttentionRows> views;
  const AttentionPlan::Row* row = first_row(tile);
  const Chunk* assembled = nullptr;
  std::size_t fan_index = tile * tiling_.tile_rows % fan_;
  for (std::size_t lane = 0; lane < height; ++lane) {
    const bool is_new_row = lane == 0 || fan_index == 0;
    views[lane] = is_new_row ? view_of(*row, segment) : views[lane - 1];
    if (is_new_row && row->chunk->is_transient() && views[lane].begin < views[lane].end) {
      if (std::exchange(assembled, row->chunk) == row->chunk) {
        views[lane].own_page = views[lane - 1].own_page;
        views[lane].own_slices = views[lane - 1].own_slices;
      } else {
        assemble(*row, segment, lane, thread, views[lane]);
      }
    }
    if (++fan_index == fan_) {
      fan_index = 0;
      ++row;
    }
  }
  job_.context.attention.attend({.queries = queries,
                                 .rows = height,
                                 .head_dim = head_dim_,
                                 .scale = job_.attention.scale,
                                 .cap = job_.attention.cap,
                                 .views = views.data(),
                                 .slice = job_.pages.bytes(0) + slice_offset_,
                                 .page_bytes = job_.pages.stride(),
                                 .turn = tile,
                                 .turns = tiles()},
                                state_at(out));
}

void AttentionTask::fold(std::size_t tile, Line* total, Line* next) const {
  job_.context.kernels.merge(state_at(total), state_at(next), tiling_.height(tile), head_dim_);
}

void AttentionTask::write(std::size_t tile, Line* total, Rows& out) const {
  for_queries(out, tile, [&](std::size_t lane, std::size_t row, std::size_t offset) {
    const kernels::Kernels& kernels = job_.context.kernels;
    const AttentionState state = state_at(total);
    if (!job_.attention.sinks.empty()) {
      // A sink this far above every score leaves the values no weight at all.
      constexpr float kOverwhelming = 80;
      const float lead = std::min(
          job_.attention.sinks[offset / head_dim_] - state.peak->lanes[lane], kOverwhelming);
      state.mass->lanes[lane] += static_cast<float>(std::exp(double{lead}));
    }
    kernels.conclude(state, tiling_.height(tile), lane, head_dim_, out[row] + offset);
  });
}

SegmentView AttentionTask::view_of(const AttentionPlan::Row& row, std::size_t segment) const {
  const std::size_t start = segment * kSegmentTokens;
  const std::size_t end = row.position + 1;
  const std::size_t begin =
      job_.attention.window > 0 ? end - std::min(end, job_.attention.window) : 0;
  const auto within = [&](std::size_t position) {
    return static_cast<std::uint32_t>(std::clamp(position, start, start + kSegmentTokens) - start);
  };
  const std::size_t page = std::min(segment * kSegmentPages, row.chunk->pages.size());
  return {.pages = row.chunk->pages.data() + page,
          .page_count = row.chunk->pages.size() - page,
          .begin = within(begin),
          .end = within(end),
          .earlier_pages = page};
}

// Gives a transient chunk the slices that it would have had as a cached sequence: a copy of the
// one that it branches from, with its own keys written in.
void AttentionTask::assemble(const AttentionPlan::Row& row, std::size_t segment, std::size_t lane,
                             std::size_t thread, SegmentView& view) const {
  const Chunk& chunk = *row.chunk;
  const std::size_t start = segment * kSegmentTokens;
  const std::size_t first = std::max(chunk.position, start);
  const std::size_t end = std::min(chunk.position + chunk.count, start + kSegmentTokens);
  if (first >= end) return;

  const std::size_t slice_bytes = job_.pages.layout(job_.attention.layer).bytes();
  const std::size_t lane_bytes = (kSegmentPages + 1) * slice_bytes;  // Odd, to spare cache sets.
  std::byte* slices =
      job_.transient_slices[thread].reserve(kernels::kMaxAttentionRows * lane_bytes) +
      lane * lane_bytes;
  view.own_page = (first - start) / kPageTokens;
  view.own_slices = slices;
  if (first % kPageTokens != 0) {
    const std::byte* const trunk = job_.pages.bytes(chunk.pages[first / kPageTokens]);
    std::memcpy(slices, trunk + slice_offset_, slice_bytes);
  }
  for (std::size_t position = first; position < end; ++position) {
    const std::size_t page = position / kPageTokens - first / kPageTokens;
    job_.keys.put_transient(job_.qkv[chunk.row + position - chunk.position], job_.attention, head_,
                            slices + page * slice_bytes, position % kPageTokens);
  }
}

}  // namespace kvfork::cpu
