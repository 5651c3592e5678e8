#include "backend/cpu/product.h"

#include <algorithm>
#include <span>

namespace kvfork::cpu {
namespace {

using kernels::kLanes;
using kernels::Line;

// A block's slab of the operand, its sums and two strips of weights stay in the second-level cache.
constexpr std::size_t kSlabLines = 72;  // A row. On AVX2, that is 2,048 inputs in int8.
constexpr std::size_t kBlockPanels = 16;
// The widest tile spans this many panels.
constexpr std::size_t kStripPanels = 4;
// Enough that the threads end together.
constexpr std::size_t kTasksPerThread = 24;
constexpr std::size_t kLeastTasksPerThread = 4;

}  // namespace

Product::Product(const Context& context) : context_(context), workspaces_(context.pool.size()) {}

void Product::run(const Rows& in, const NormWeights* norm, const PackedMatrix& matrix, Rows& out) {
  const Group all = {&matrix, in.rows()};
  run([&](std::size_t row) { return in[row]; }, norm, std::span(&all, 1), out);
}

void Product::run(const std::function<const float*(std::size_t)>& in, const NormWeights* norm,
                  std::span<const Group> groups, Rows& out) {
  const std::size_t depth = groups.front().matrix->inputs();
  const std::size_t rows = lay_out(groups, depth);
  context_.for_rows(rows, depth, [&](std::size_t row, std::size_t end, std::size_t thread) {
    auto operand = std::ranges::upper_bound(operands_, row, {}, &Operand::row) - 1;
    for (; row < end; ++row) {
      if (row == operand->row + operand->tiling.rows) ++operand;
      const float* x = in(row);
      if (norm != nullptr) {
        float* normalised = workspaces_[thread].normalised.reserve(depth);
        norm->apply(context_.kernels, x, normalised);
        x = normalised;
      }
      pack(*operand, row - operand->row, x, depth);
    }
  });

  blocks_.clear();
  for (const Operand& operand : operands_) plan(operand);
  out.reshape(rows, groups.front().matrix->outputs());
  context_.pool.run(
      blocks_.size(),
      [&](std::size_t task, std::size_t thread) {
        multiply(blocks_[task], workspaces_[thread], out);
      },
      ThreadPool::Order::kStretches);
}

Line* Product::tile_at(const Operand& operand, std::size_t k, std::size_t tile) const {
  return lines_.data() + operand.line +
         (k / operand.slab_depth * operand.tiling.tiles + tile) * operand.tile_stride;
}

std::size_t Product::lay_out(std::span<const Group> groups, std::size_t depth) {
  operands_.clear();
  std::size_t rows = 0;
  std::size_t lines = 0;
  for (const auto& [matrix, group_rows] : groups) {
    const Tiling tiling(group_rows, matrix->blocking().tile_rows);
    // A lone tile uses each weight once, and streams best down whole panels.
    const std::size_t slabs =
        tiling.tiles == 1 ? 1 : ceil_div(matrix->operand_lines(depth), kSlabLines);
    const std::size_t slab_depth = round_up(ceil_div(depth, slabs), kernels::kGroupDepth);
    const std::size_t stride =
        matrix->operand_lines(std::min(slab_depth, depth)) * tiling.tile_rows;
    operands_.push_back({matrix, rows, lines, tiling, slab_depth, stride});
    rows += group_rows;
    lines += slabs * tiling.tiles * stride;
  }
  lines_.reserve(lines);
  row_bias_.resize(groups.front().matrix->common_column().empty() ? 0 : rows);
  return rows;
}

void Product::pack(const Operand& operand, std::size_t row, const float* x, std::size_t depth) {
  const PackedMatrix& matrix = *operand.matrix;
  if (!row_bias_.empty()) {
    row_bias_[operand.row + row] = context_.kernels.dot(x, matrix.common_column().data(), depth);
  }
  const Tiling& tiling = operand.tiling;
  const std::size_t tile = row / tiling.tile_rows;
  for (std::size_t k = 0; k < depth; k += operand.slab_depth) {
    matrix.pack_row(x + k, std::min(operand.slab_depth, depth - k),
                    tile_at(operand, k, tile) + row % tiling.tile_rows, tiling.height(tile));
  }
}

void Product::plan(const Operand& operand) {
  const PackedMatrix& matrix = *operand.matrix;
  const Tiling& tiling = operand.tiling;
  const std::size_t threads = context_.pool.size();
  const kernels::RowBlocking& blocking = matrix.blocking();
  const std::size_t block_rows = round_up(blocking.block_rows, blocking.streaming_rows);
  const std::size_t row_blocks = ceil_div(tiling.tiles, block_rows / tiling.tile_rows);
  const std::size_t block_tiles = ceil_div(tiling.tiles, row_blocks);
  const std::size_t all = operands_.size() * matrix.panels() * ceil_div(tiling.tiles, block_tiles);

  // Where whole strips would leave threads idle, a block's tiles are parted, and only then the
  // strips.
  std::size_t grain = tiling.tiles == 1 ? kStripPanels : kStripPanels / 2;
  const std::size_t wanted_parts = ceil_div(kLeastTasksPerThread * threads * grain, all);
  const std::size_t part_tiles = std::max<std::size_t>(block_tiles / wanted_parts, 2);
  const std::size_t parts = ceil_div(block_tiles, part_tiles);
  while (grain > matrix.panels_per_output() && parts * all / grain < 2 * threads) grain /= 2;
  const std::size_t widest = kBlockPanels * blocking.block_rows / (block_tiles * tiling.tile_rows);
  const std::size_t width =
      round_up(std::min(widest, ceil_div(all, kTasksPerThread * threads)), grain);

  for (std::size_t first = 0; first < tiling.tiles; first += block_tiles) {
    const std::size_t end = std::min(first + block_tiles, tiling.tiles);
    for (std::size_t panel = 0; panel < matrix.panels(); panel += width) {
      // Neighbours in a thread's stretch, so the weights still come from memory once.
      for (std::size_t tile = first; tile < end; tile += part_tiles) {
        blocks_.push_back({.operand = &operand,
                           .tile = tile,
                           .tiles = std::min(part_tiles, end - tile),
                           .panel = panel,
                           .panels = std::min(width, matrix.panels() - panel)});
      }
    }
  }
}

void Product::multiply(const Block& block, Workspace& workspace, Rows& out) {
  const Operand& operand = *block.operand;
  const PackedMatrix& matrix = *operand.matrix;
  const Tiling& tiling = operand.tiling;
  const std::size_t skipped = block.tile * tiling.tile_rows;
  const std::size_t rows = std::min(block.tiles * tiling.tile_rows, tiling.rows - skipped);
  const Block& following = &block == &blocks_.back() ? blocks_.front() : *(&block + 1);
  Line* sums = workspace.sums.reserve(rows * block.panels);
  for (std::size_t k = 0; k < matrix.inputs(); k += operand.slab_depth) {
    const bool is_last = k + operand.slab_depth >= matrix.inputs();
    matrix.multiply({.operand = tile_at(operand, k, block.tile),
                     .rows = rows,
                     .tile_rows = tiling.tile_rows,
                     .tile_stride = operand.tile_stride,
                     .depth = std::min(operand.slab_depth, matrix.inputs() - k),
                     .panels = block.panels,
                     .sums = sums,
                     .resume = k > 0,
                     .next = is_last ? following.operand->matrix->at(following.panel, 0)
                                     : matrix.at(block.panel, k + operand.slab_depth)},
                    block.panel, k);
  }
  const std::size_t row = operand.row + skipped;
  context_.kernels.finish({.sums = sums,
                           .rows = rows,
                           .panels = block.panels,
                           .bias = matrix.bias(block.panel),
                           .row_bias = row_bias_.empty() ? nullptr : &row_bias_[row],
                           .epilogue = matrix.shape().output,
                           .scale = matrix.shape().scale,
                           .limit = matrix.shape().limit,
                           .out = out[row] + block.panel / matrix.panels_per_output() * kLanes,
                           .out_stride = out.stride()});
}

}  // namespace kvfork::cpu
