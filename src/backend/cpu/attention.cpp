#include "backend/cpu/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace kvfork::cpu {
namespace {

using kernels::AttentionState;
using kernels::kLanes;
using kernels::kSegmentPages;
using kernels::kSegmentTokens;
using kernels::Line;
using kernels::SegmentView;

// A group's queries and sums stay in the second-level cache beside a segment.
constexpr std::size_t kGroupTiles = 24;
// With fewer, their arithmetic would not hide the reading of the keys.
constexpr std::size_t kLeastGroupTiles = 6;
// Of the segments' states that await their fold. A longer context goes in several waves.
constexpr std::size_t kWaveBytes = 32 << 20;
// Enough that the threads end together.
constexpr std::size_t kRoundsOfTasks = 8;
// The same for equal pieces of segments, which cost next to nothing to start.
constexpr std::size_t kPiecesPerThread = 32;

AttentionState state_at(Line* lines) {
  return {.weighted = lines + 2, .peak = lines, .mass = lines + 1};
}

}  // namespace

class SharedAttention::Task {
 public:
  Task(SharedAttention& owner, const Rows& qkv, const Attention& attention, std::size_t index,
       std::size_t thread)
      : owner_(owner),
        workspace_(owner.workspaces_[thread]),
        qkv_(qkv),
        attention_(attention),
        shape_(owner.shape_of(attention)),
        head_dim_(shape_.head_dim),
        fan_(attention.heads / shape_.kv_heads),
        head_(index % shape_.kv_heads),
        group_(owner.plan_.groups()[index / shape_.kv_heads]),
        slice_offset_(owner.pages_->slice_offset(attention.layer, head_)),
        tiling_(group_.count * fan_, owner.context_.attention.attention_rows) {}

  std::size_t tiles() const { return tiling_.tiles; }
  // A task counts them from the first that its window reaches.
  std::size_t segments() const { return group_.segments(attention_.window); }

  void pack(std::size_t tile, Line* queries) const {
    for_queries(qkv_, tile, [&](std::size_t lane, std::size_t row, std::size_t offset) {
      std::array<float, kMaxHeadDim> scratch;
      const float* query = owner_.keys_->encode(qkv_[row] + offset, row, attention_,
                                                attention_.query_norm.get(), scratch.data());
      owner_.context_.attention.pack_row(query, head_dim_, queries + lane, tiling_.height(tile));
    });
  }

  void attend(std::size_t segment, std::size_t tile, const Line* queries, Line* out) {
    segment += group_.first_segment(attention_.window);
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
          assemble(*row, segment, lane, views[lane]);
        }
      }
      if (++fan_index == fan_) {
        fan_index = 0;
        ++row;
      }
    }
    owner_.context_.attention.attend({.queries = queries,
                                      .rows = height,
                                      .head_dim = head_dim_,
                                      .scale = attention_.scale,
                                      .cap = attention_.cap,
                                      .views = views.data(),
                                      .slice = owner_.pages_->bytes(0) + slice_offset_,
                                      .page_bytes = owner_.pages_->stride(),
                                      .turn = tile,
                                      .turns = tiles()},
                                     state_at(out));
  }

  void fold(std::size_t tile, Line* total, Line* next) const {
    owner_.context_.kernels.merge(state_at(total), state_at(next), tiling_.height(tile), head_dim_);
  }

  void write(std::size_t tile, Line* total, Rows& out) const {
    for_queries(out, tile, [&](std::size_t lane, std::size_t row, std::size_t offset) {
      const kernels::Kernels& kernels = owner_.context_.kernels;
      const AttentionState state = state_at(total);
      if (!attention_.sinks.empty()) {
        // A sink this far above every score leaves the values no weight at all.
        constexpr float kOverwhelming = 80;
        const float lead =
            std::min(attention_.sinks[offset / head_dim_] - state.peak->lanes[lane], kOverwhelming);
        state.mass->lanes[lane] += static_cast<float>(std::exp(double{lead}));
      }
      kernels.conclude(state, tiling_.height(tile), lane, head_dim_, out[row] + offset);
    });
  }

  void run(Rows& out) {
    const std::size_t lines = owner_.state_lines(attention_);
    Line* const totals = workspace_.states.reserve((tiles() + 1) * lines);
    Line* const next = totals + tiles() * lines;
    const std::size_t query_lines = owner_.query_lines(attention_);
    Line* const queries = workspace_.queries.reserve(tiles() * query_lines);
    for (std::size_t tile = 0; tile < tiles(); ++tile) pack(tile, queries + tile * query_lines);
    for (std::size_t tile = 0; tile < tiles(); ++tile) {
      attend(0, tile, queries + tile * query_lines, totals + tile * lines);
    }
    for (std::size_t segment = 1; segment < segments(); ++segment) {
      for (std::size_t tile = 0; tile < tiles(); ++tile) {
        attend(segment, tile, queries + tile * query_lines, next);
        fold(tile, totals + tile * lines, next);
      }
    }
    for (std::size_t tile = 0; tile < tiles(); ++tile) write(tile, totals + tile * lines, out);
  }

 private:
  const AttentionPlan::Row* first_row(std::size_t tile) const {
    return &owner_.plan_.rows()[group_.first + tile * tiling_.tile_rows / fan_];
  }

  // Calls visit(lane, the batch's row, the query head's offset in that row).
  template <typename Visit>
  void for_queries(const Rows& touched, std::size_t tile, const Visit& visit) const {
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

  SegmentView view_of(const AttentionPlan::Row& row, std::size_t segment) const {
    const std::size_t start = segment * kSegmentTokens;
    const std::size_t end = row.position + 1;
    const std::size_t begin = attention_.window > 0 ? end - std::min(end, attention_.window) : 0;
    const auto within = [&](std::size_t position) {
      return static_cast<std::uint32_t>(std::clamp(position, start, start + kSegmentTokens) -
                                        start);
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
  void assemble(const AttentionPlan::Row& row, std::size_t segment, std::size_t lane,
                SegmentView& view) {
    const Chunk& chunk = *row.chunk;
    const std::size_t start = segment * kSegmentTokens;
    const std::size_t first = std::max(chunk.position, start);
    const std::size_t end = std::min(chunk.position + chunk.count, start + kSegmentTokens);
    if (first >= end) return;

    const std::size_t slice_bytes = owner_.pages_->layout(attention_.layer).bytes();
    const std::size_t lane_bytes = (kSegmentPages + 1) * slice_bytes;  // Odd, to spare cache sets.
    std::byte* slices =
        workspace_.transient_slices.reserve(kernels::kMaxAttentionRows * lane_bytes) +
        lane * lane_bytes;
    view.own_page = (first - start) / kPageTokens;
    view.own_slices = slices;
    if (first % kPageTokens != 0) {
      const std::byte* const trunk = owner_.pages_->bytes(chunk.pages[first / kPageTokens]);
      std::memcpy(slices, trunk + slice_offset_, slice_bytes);
    }
    for (std::size_t position = first; position < end; ++position) {
      const std::size_t page = position / kPageTokens - first / kPageTokens;
      owner_.keys_->put_transient(qkv_[chunk.row + position - chunk.position], attention_, head_,
                                  slices + page * slice_bytes, position % kPageTokens);
    }
  }

  const SharedAttention& owner_;
  Workspace& workspace_;
  const Rows& qkv_;
  const Attention& attention_;
  LayerShape shape_;
  std::size_t head_dim_;
  std::size_t fan_;  // Query heads a key head.
  std::size_t head_;
  AttentionPlan::Group group_;
  std::size_t slice_offset_;
  Tiling tiling_;
};

SharedAttention::SharedAttention(const Context& context, const Pages& pages, const KeyWriter& keys)
    : context_(context), pages_(&pages), keys_(&keys), workspaces_(context.pool.size()) {}

void SharedAttention::begin(const Batch& batch) { unplanned_ = &batch; }

void SharedAttention::run(const Rows& qkv, const Attention& attention, Rows& out) {
  if (unplanned_ != nullptr) {
    plan_.build(*std::exchange(unplanned_, nullptr), group_rows(attention, qkv.rows()));
  }
  out.reshape(qkv.rows(), attention.heads * shape_of(attention).head_dim);

  if (leaves_threads_idle(attention)) {
    run_by_segment(qkv, attention, out);
  } else {
    run_whole(qkv, attention, out);
  }
}

// Fewer than the most, if that cuts one text's rows into whole rounds of tasks.
std::size_t SharedAttention::group_rows(const Attention& attention, std::size_t rows) const {
  const std::size_t heads = shape_of(attention).kv_heads;
  const std::size_t fan = attention.heads / heads;
  const std::size_t tile_rows = context_.attention.attention_rows;
  const std::size_t most = ceil_div(kGroupTiles * tile_rows, fan);
  const std::size_t threads = context_.pool.size();
  const std::size_t groups = round_up(ceil_div(rows, most), threads / std::gcd(threads, heads));
  const std::size_t even = round_up(ceil_div(rows, groups), tile_rows / std::gcd(tile_rows, fan));
  return even * fan < kLeastGroupTiles * tile_rows ? most : std::min(even, most);
}

std::size_t SharedAttention::query_lines(const Attention& attention) const {
  return round_up(shape_of(attention).head_dim, kernels::kOperandDepthStep) /
         context_.attention.line_depth * context_.attention.attention_rows;
}

std::size_t SharedAttention::state_lines(const Attention& attention) const {
  return 2 + ceil_div(shape_of(attention).head_dim, kLanes) * context_.attention.attention_rows;
}

// Whether whole tasks would, if they ran in rounds as long as the longest.
bool SharedAttention::leaves_threads_idle(const Attention& attention) const {
  const std::size_t heads = shape_of(attention).kv_heads;
  const std::size_t threads = context_.pool.size();
  if (heads % threads == 0 || plan_.segments(attention.window) == 1) return false;
  std::size_t work = 0;
  std::size_t longest = 0;
  for (const AttentionPlan::Group& group : plan_.groups()) {
    const std::size_t task = group.count * group.segments(attention.window);
    work += heads * task;
    longest = std::max(longest, task);
  }
  const std::size_t rounds = ceil_div(work, longest * threads);
  return rounds < kRoundsOfTasks && rounds * longest * threads > work + work / kRoundsOfTasks;
}

void SharedAttention::run_whole(const Rows& qkv, const Attention& attention, Rows& out) {
  const std::size_t heads = shape_of(attention).kv_heads;
  const std::size_t tasks = plan_.groups().size() * heads;
  // When tasks are many, a thread takes several heads in a row, and each prefetches for the next.
  const std::size_t run = std::clamp<std::size_t>(tasks / (8 * context_.pool.size()), 1, heads);
  context_.pool.run(ceil_div(tasks, run), [&](std::size_t index, std::size_t thread) {
    for (std::size_t task = index * run; task < std::min(tasks, (index + 1) * run); ++task) {
      Task(*this, qkv, attention, task, thread).run(out);
    }
  });
}

void SharedAttention::run_by_segment(const Rows& qkv, const Attention& attention, Rows& out) {
  const std::size_t heads = shape_of(attention).kv_heads;
  const std::size_t tasks = plan_.groups().size() * heads;
  const std::size_t tiles =
      ceil_div(plan_.most_rows() * attention.heads / heads, context_.attention.attention_rows);
  // Calls visit(task, tile, the tile's place among those of all the tasks).
  const auto for_tiles = [&](std::size_t cost, const auto& visit) {
    context_.for_rows(tasks * tiles, cost,
                      [&](std::size_t at, std::size_t end, std::size_t thread) {
                        for (; at < end; ++at) {
                          const Task task(*this, qkv, attention, at / tiles, thread);
                          if (at % tiles < task.tiles()) visit(task, at % tiles, at);
                        }
                      });
  };

  const std::size_t operand_lines = query_lines(attention);
  Line* const queries = shared_queries_.reserve(tasks * tiles * operand_lines);
  for_tiles(operand_lines * kLanes, [&](const Task& task, std::size_t tile, std::size_t at) {
    task.pack(tile, queries + at * operand_lines);
  });

  const std::size_t lines = state_lines(attention);
  const std::size_t enough = kPiecesPerThread * context_.pool.size();
  const std::size_t most =
      std::max(kWaveBytes / (lines * sizeof(Line)), enough) / (tasks * tiles) + 1;
  const std::size_t segments = plan_.segments(attention.window);
  const std::size_t wave = ceil_div(segments, ceil_div(segments, most));
  // The first segment's state becomes the total. Later ones have their place in the wave.
  Line* const states = partial_states_.reserve(tasks * tiles * (1 + wave) * lines);
  const auto state = [&](std::size_t at, std::size_t segment) {
    return states + (at * (1 + wave) + (segment == 0 ? 0 : 1 + segment % wave)) * lines;
  };

  for (std::size_t first = 0; first < segments; first += wave) {
    // Pairs go by task, segment and tile, so a thread's stretch reads each key from memory once.
    const std::size_t count = std::min(wave, segments - first);
    const std::size_t pairs = tasks * count * tiles;
    const std::size_t piece = ceil_div(pairs, enough);
    const auto attend_piece = [&](std::size_t index, std::size_t thread) {
      for (std::size_t pair = index * piece; pair < std::min(pairs, (index + 1) * piece); ++pair) {
        const std::size_t tile = pair % tiles;
        const std::size_t segment = first + pair / tiles % count;
        const std::size_t at = pair / tiles / count * tiles + tile;
        Task task(*this, qkv, attention, at / tiles, thread);
        if (tile >= task.tiles() || segment >= task.segments()) continue;
        task.attend(segment, tile, queries + at * operand_lines, state(at, segment));
      }
    };
    context_.pool.run(ceil_div(pairs, piece), attend_piece, ThreadPool::Order::kStretches);

    for_tiles(count * lines * kLanes, [&](const Task& task, std::size_t tile, std::size_t at) {
      const std::size_t end = std::min(first + count, task.segments());
      for (std::size_t segment = std::max<std::size_t>(first, 1); segment < end; ++segment) {
        task.fold(tile, state(at, 0), state(at, segment));
      }
      if (first < end && end == task.segments()) task.write(tile, state(at, 0), out);
    });
  }
}

}  // namespace kvfork::cpu
