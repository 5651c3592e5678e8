// Gemma 4's second embedding, of which each layer takes a slice.
#pragma once

#include <cstddef>
#include <memory>

#include "model/block.h"
#include "model/loader.h"

namespace kvfork {

// Follows the embedding: lasting = (the token's row + norm(projection(residual))) / sqrt(2).
struct PerLayerInputsBlock final : Block {
  PerLayerInputsBlock(Loader& loader, const Dimensions& dimensions, std::size_t slice_width,
                      double epsilon, std::size_t lasting_index);

  void declare(Needs& needs) override;
  void run(const Pass& pass) const override;

  std::size_t lasting;
  std::unique_ptr<const Matrix> table;
  Linear projection;
  std::unique_ptr<const Norm> norm;  // Of one slice.
};

// residual += out_norm(out(gelu(gate(residual)) * the layer's slice))
struct PerLayerGateBlock final : Block {
  void declare(Needs& needs) override { needs.work_per_token += gate.work() + out.work(); }
  void run(const Pass& pass) const override;

  std::size_t lasting = 0;
  std::size_t layer = 0;
  Linear gate;
  Linear out;
  std::unique_ptr<const Norm> out_norm;
};

}  // namespace kvfork
