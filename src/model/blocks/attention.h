#pragma once

#include <memory>

#include "model/block.h"
#include "model/dimensions.h"
#include "model/loader.h"

namespace kvfork {

// residual += out(attention(qkv(norm(residual)))). It keeps each token's keys and values in pages.
struct AttentionBlock final : Block {
  // With the model's heads, and scores scaled by 1 / sqrt(head_dim).
  explicit AttentionBlock(const Dimensions& dimensions);

  void declare(Needs& needs) override;
  void run(const Pass& pass) const override;

  // The two halves of run(). The first leaves its result in `pass.attended`.
  void attend(const Pass& pass) const;
  void add_to_residual(const Pass& pass) const;

  LayerShape shape;
  std::unique_ptr<const Norm> norm;
  Linear qkv;  // Every query head, then the keys, then the values.
  Attention attention;
  Linear out;  // With Output::kResidual.
};

}  // namespace kvfork
