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

kernels::Epilogue epilogue_of(Output output) {
  switch (output) {
    case Output::kResidual:
      return kernels::Epilogue::kAdd;
    case Output::kGeluTanh:
      return kernels::Epilogue::kGeluTanh;
    case Output::kGeluErf:
      return kernels::Epilogue::kGeluErf;
    case Output::kSwiGlu:
      return kernels::Epilogue::kSwiGlu;
    default:
      return kernels::Epilogue::kStore;
  }
}

}  // namespace

Product::Product(const Context& context) : context_(context), workspaces_(context.pool.size()) {}

void Product::run(const Rows& in, const NormWeights* norm, const PackedMatrix& matrix, Rows& out) {
  pack(in, norm, matrix);
  plan(matrix);
  out.reshape(in.rows(), matrix.outputs());
  context_.pool.run(
      blocks_.size(),
      [&](std::size_t task, std::size_t thread) {
        multiply(blocks_[task], matrix, workspaces_[thread], out);
      },
      ThreadPool::Order::kStretches);
}

Line* Product::operand_tile(std::size_t k, std::size_t tile) const {
  return operand_.data() + (k / slab_depth_ * tiling_.tiles + tile) * tile_stride_;
}

void Product::pack(const Rows& in, const NormWeights* norm, const PackedMatrix& matrix) {
  const std::size_t depth = in.width();
  tiling_ = Tiling(in.rows(), context_.blocking.tile_rows);
  // A lone tile uses each weight once, and streams best down whole panels.
  const std::size_t slabs =
      tiling_.tiles == 1 ? 1 : ceil_div(matrix.operand_lines(depth), kSlabLines);
  slab_depth_ = round_up(ceil_div(depth, slabs), kernels::kGroupDepth);
  tile_stride_ = matrix.operand_lines(std::min(slab_depth_, depth)) * tiling_.tile_rows;
  operand_.reserve(slabs * tiling_.tiles * tile_stride_);
  const std::span<const float> common = matrix.common_column();
  row_bias_.resize(common.empty() ? 0 : in.rows());

  context_.for_rows(in.rows(), depth, [&](std::size_t first, std::size_t end, std::size_t thread) {
    for (std::size_t row = first; row < end; ++row) {
      const float* x = in[row];
      if (norm != nullptr) {
        float* normalised = workspaces_[thread].normalised.reserve(depth);
        norm->apply(context_.kernels, x, normalised);
        x = normalised;
      }
      if (!common.empty()) row_bias_[row] = context_.kernels.dot(x, common.data(), depth);
      const std::size_t tile = row / tiling_.tile_rows;
      for (std::size_t k = 0; k < depth; k += slab_depth_) {
        matrix.pack_row(x + k, std::min(slab_depth_, depth - k),
                        operand_tile(k, tile) + row % tiling_.tile_rows, tiling_.height(tile));
      }
    }
  });
}

void Product::plan(const PackedMatrix& matrix) {
  const std::size_t threads = context_.pool.size();
  const std::size_t block_rows = context_.in_whole_tiles(context_.blocking.block_rows);
  const std::size_t row_blocks = ceil_div(tiling_.tiles, block_rows / tiling_.tile_rows);
  const std::size_t block_tiles = ceil_div(tiling_.tiles, row_blocks);
  const std::size_t all = matrix.panels() * ceil_div(tiling_.tiles, block_tiles);

  // Whole strips, unless that would leave threads idle.
  std::size_t grain = tiling_.tiles == 1 ? kStripPanels : kStripPanels / 2;
  while (grain > matrix.panels_per_output() && all / grain < 2 * threads) grain /= 2;
  const std::size_t widest =
      kBlockPanels * context_.blocking.block_rows / (block_tiles * tiling_.tile_rows);
  const std::size_t width =
      round_up(std::min(widest, ceil_div(all, kTasksPerThread * threads)), grain);

  blocks_.clear();
  for (std::size_t tile = 0; tile < tiling_.tiles; tile += block_tiles) {
    for (std::size_t panel = 0; panel < matrix.panels(); panel += width) {
      blocks_.push_back({.tile = tile,
                         .tiles = std::min(block_tiles, tiling_.tiles - tile),
                         .panel = panel,
                         .panels = std::min(width, matrix.panels() - panel)});
    }
  }
}

void Product::multiply(const Block& block, const PackedMatrix& matrix, Workspace& workspace,
                       Rows& out) {
  const std::size_t row = block.tile * tiling_.tile_rows;
  const std::size_t rows = std::min(block.tiles * tiling_.tile_rows, tiling_.rows - row);
  Line* sums = workspace.sums.reserve(rows * block.panels);
  for (std::size_t k = 0; k < matrix.inputs(); k += slab_depth_) {
    const bool is_last = k + slab_depth_ >= matrix.inputs();
    matrix.multiply({.operand = operand_tile(k, block.tile),
                     .rows = rows,
                     .tile_rows = tiling_.tile_rows,
                     .tile_stride = tile_stride_,
                     .depth = std::min(slab_depth_, matrix.inputs() - k),
                     .weights = matrix.at(block.panel, k),
                     .panels = block.panels,
                     .sums = sums,
                     .resume = k > 0,
                     .next = is_last ? matrix.at((block.panel + block.panels) % matrix.panels(), 0)
                                     : matrix.at(block.panel, k + slab_depth_)});
  }
  context_.kernels.finish({.sums = sums,
                           .rows = rows,
                           .panels = block.panels,
                           .bias = matrix.bias(block.panel),
                           .row_bias = row_bias_.empty() ? nullptr : &row_bias_[row],
                           .epilogue = epilogue_of(matrix.output()),
                           .out = out[row] + block.panel / matrix.panels_per_output() * kLanes,
                           .out_stride = out.stride()});
}

}  // namespace kvfork::cpu
