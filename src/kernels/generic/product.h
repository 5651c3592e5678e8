// A block of a product with packed weights: packing, and the sweep of tiles.
#pragma once

#include <cstddef>

#include "kernels/generic/formats.h"
#include "kernels/generic/matrix_unit.h"
#include "kernels/generic/simd.h"
#include "kernels/kernels.h"

namespace kvfork::kernels {

template <typename Isa>
class ProductKernels {
 public:
  template <typename Operand>
  static void pack_row(const float* row, std::size_t depth, Line* out, std::size_t rows) {
    const std::size_t padded =
        (depth + kOperandDepthStep - 1) / kOperandDepthStep * kOperandDepthStep;
    for (std::size_t k = 0; k < padded; k += 2 * V::kWidth) {
      Operand::put(out, rows, k, V::load(row, k, depth), V::load(row, k + V::kWidth, depth));
    }
  }

  static void multiply_float32(const ProductBlock& block, Element weights) {
    if (weights == Element::kFloat32) {
      multiply<Float32Weights<Isa>>(block);
    } else if (weights == Element::kFloat16) {
      multiply<Float16Weights<Isa>>(block);
    } else {
      multiply<WidenedBFloat16Weights<Isa>>(block);
    }
  }

  static void multiply_bfloat16(const ProductBlock& block, Element /*weights*/) {
    multiply<typename BFloat16Arithmetic<Isa>::Weights>(block);
  }

  static void multiply_int8(const ProductBlock& block) { multiply<Int8Weights<Isa>>(block); }

 private:
  using V = Simd<Isa>;

  // A lone tile waits for memory, and is served best from a short way down its own panels.
  static std::size_t stream_ahead_bytes(std::size_t panels) {
    constexpr std::size_t kFurthest = 4096;
    return Isa::kPrefetchBytes / panels < kFurthest ? Isa::kPrefetchBytes / panels : kFurthest;
  }

  // Each strip of panels comes from memory once, and meets every row tile while it is in cache.
  // Meanwhile each of those tiles prefetches its share of the next strip.
  template <typename Weights>
  static void multiply(const ProductBlock& block) {
    using Kernel = KernelFor<Isa, Weights>;
    const std::size_t tiles = (block.rows + block.tile_rows - 1) / block.tile_rows;
    const std::size_t last_rows = block.rows - (tiles - 1) * block.tile_rows;
    // A last tile of one or two rows needs a wide strip, to have enough chains in flight.
    const bool ends_low = !Weights::kOnMatrixUnit && tiles > 1 && last_rows <= 2;
    const std::size_t strip = Kernel::max_panels(ends_low ? 2 : block.tile_rows);
    const std::size_t ahead_step = (Weights::kStepBytes + tiles - 1) / tiles;
    const std::size_t scales =
        Weights::kIsGrouped ? (block.depth + kGroupDepth - 1) / kGroupDepth : 0;
    const std::size_t share = (block.depth / Weights::kStepDepth + scales) * ahead_step;

    for (std::size_t panel = 0; panel < block.panels; panel += strip) {
      // A lone tile's panels lie far apart, so that each stream runs on into the next strip's.
      const bool is_spread = tiles == 1 && panel + strip <= block.panels;
      const std::size_t apart = is_spread ? block.panels / strip : 1;
      const std::size_t first = is_spread ? panel / strip : panel;
      const std::byte* weights = block.weights + first * block.panel_bytes;
      const std::size_t panels = block.panels - panel < strip ? block.panels - panel : strip;
      const std::byte* ahead = weights + panels * block.panel_bytes;
      if (panel + panels == block.panels && block.next != nullptr) ahead = block.next;
      if (tiles == 1) ahead = weights + stream_ahead_bytes(strip);
      for (std::size_t tile = 0; tile < tiles; ++tile) {
        const std::size_t row = tile * block.tile_rows;
        const std::size_t rows = tile + 1 < tiles ? block.tile_rows : last_rows;
        Kernel::run({.operand = block.operand + tile * block.tile_stride,
                     .operand_rows = rows,
                     .pieces = &weights,
                     .piece_count = 1,
                     .piece_depth = block.depth,
                     .offset = 0,
                     .panel_bytes = apart * block.panel_bytes,
                     .sums = block.sums + first * block.rows + row,
                     .sums_rows = apart * block.rows,
                     .resume = block.resume,
                     .ahead = {.pieces = &ahead, .offset = tile * share, .step_bytes = ahead_step}},
                    rows, panels);
      }
    }
  }
};

}  // namespace kvfork::kernels
