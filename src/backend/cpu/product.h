#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/context.h"
#include "backend/cpu/packed_matrix.h"

namespace kvfork::cpu {

// Cuts rows into tiles of nearly equal height, since a short tile wastes most of its time.
struct Tiling {
  Tiling() = default;
  Tiling(std::size_t row_count, std::size_t max_tile_rows)
      : rows(row_count),
        tile_rows(ceil_div(row_count, ceil_div(row_count, max_tile_rows))),
        tiles(ceil_div(row_count, tile_rows)) {}

  std::size_t height(std::size_t tile) const {
    return std::min(tile_rows, rows - tile * tile_rows);
  }

  std::size_t rows = 0;
  std::size_t tile_rows = 0;
  std::size_t tiles = 0;
};

// Multiplies rows by packed weights on every thread. How the work is cut up changes no bit, as each
// output is one chain in depth order.
class Product {
 public:
  explicit Product(const Context& context);

  // out = matrix(norm(in)), with the matrix's bias and output function. `norm` may be null.
  void run(const Rows& in, const NormWeights* norm, const PackedMatrix& matrix, Rows& out);

 private:
  struct alignas(64) Workspace {
    Scratch<float> normalised;
    Scratch<kernels::Line> sums;
  };
  // Tiles that share each pass over the weights, and a range of panels.
  struct Block {
    std::size_t tile = 0;
    std::size_t tiles = 0;
    std::size_t panel = 0;
    std::size_t panels = 0;
  };

  void pack(const Rows& in, const NormWeights* norm, const PackedMatrix& matrix);
  void plan(const PackedMatrix& matrix);
  void multiply(const Block& block, const PackedMatrix& matrix, Workspace& workspace, Rows& out);
  kernels::Line* operand_tile(std::size_t k, std::size_t tile) const;

  Context context_;
  Tiling tiling_;
  std::size_t slab_depth_ = 0;
  std::size_t tile_stride_ = 0;
  Scratch<kernels::Line> operand_;  // [slabs of the depth][tiles]
  std::vector<float> row_bias_;     // Each row times the matrix's common column, if it has one.
  std::vector<Block> blocks_;
  std::vector<Workspace> workspaces_;
};

}  // namespace kvfork::cpu
