#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "model/block.h"
#include "model/blocks/rope.h"
#include "model/dimensions.h"
#include "model/loader.h"

namespace kvfork {

// residual += out(attention(qkv(norm(residual)))). It keeps each token's keys and values in pages.
struct AttentionBlock final : Block {
  // Of some of qkv's outputs.
  struct ColumnNorm {
    std::size_t first = 0;
    std::size_t count = 0;
    std::unique_ptr<const Norm> norm;
  };

  // With the model's heads, and scores scaled by 1 / sqrt(head_dim).
  explicit AttentionBlock(const Dimensions& dimensions);

  std::size_t query_width() const { return attention.heads * shape.head_dim; }
  void rotate_by(const Rope& rope);

  void declare(Needs& needs) override;
  void run(const Pass& pass) const override;

  // The two halves of run(). The first leaves its result in `pass.attended`.
  void attend(const Pass& pass) const;
  void add_to_residual(const Pass& pass) const;

  LayerShape shape;
  std::unique_ptr<const Norm> norm;  // Or null.
  // Every query head, then the keys, then the values; or only the queries, if it shares keys.
  Linear qkv;
  std::vector<ColumnNorm> column_norms;
  Attention attention;
  // If so, qkv ends with a gate for each query, whose sigmoid multiplies attention's result.
  bool is_gated = false;
  Linear out;  // See add_branch().
  std::unique_ptr<const Norm> out_norm;
  // Set in all the blocks that have the same keys: where the first leaves them for the others.
  std::optional<std::size_t> lasting;
};

}  // namespace kvfork
