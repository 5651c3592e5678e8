#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "backend/cpu/context.h"
#include "backend/cpu/packed_matrix.h"

namespace kvfork::cpu {

// Cuts rows into tiles of nearly equal height, since a short tile wastes most of its time.
struct Tiling {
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
  // Consecutive rows of a result that have the same matrix.
  struct Group {
    const PackedMatrix* matrix = nullptr;
    std::size_t rows = 0;
  };

  explicit Product(const Context& context);

  // out = matrix(norm(in)), with the matrix's bias and output function. `norm` may be null.
  void run(const Rows& in, const NormWeights* norm, const PackedMatrix& matrix, Rows& out);
  // The same for matrices of one shape, and rows that lie anywhere: in(i) is where the i-th does.
  void run(const std::function<const float*(std::size_t)>& in, const NormWeights* norm,
           std::span<const Group> groups, Rows& out);

 private:
  struct alignas(64) Workspace {
    Scratch<float> normalised;
    Scratch<kernels::Line> sums;
  };
  // A group's packed rows: [slabs of the depth][tiles].
  struct Operand {
    const PackedMatrix* matrix = nullptr;
    std::size_t row = 0;   // Its first, in the result.
    std::size_t line = 0;  // Its first, in lines_.
    Tiling tiling;
    std::size_t slab_depth = 0;
    std::size_t tile_stride = 0;
  };
  // Tiles that share each pass over the weights, and a range of panels.
  struct Block {
    const Operand* operand = nullptr;
    std::size_t tile = 0;
    std::size_t tiles = 0;
    std::size_t panel = 0;
    std::size_t panels = 0;
  };

  // Returns the rows of the result.
  std::size_t lay_out(std::span<const Group> groups, std::size_t depth);
  void pack(const Operand& operand, std::size_t row, const float* x, std::size_t depth);
  void plan(const Operand& operand);
  void multiply(const Block& block, Workspace& workspace, Rows& out);
  kernels::Line* tile_at(const Operand& operand, std::size_t k, std::size_t tile) const;

  Context context_;
  std::vector<Operand> operands_;
  Scratch<kernels::Line> lines_;
  std::vector<float> row_bias_;  // Each row times the matrix's common column, if it has one.
  std::vector<Block> blocks_;
  std::vector<Workspace> workspaces_;
};

}  // namespace kvfork::cpu
