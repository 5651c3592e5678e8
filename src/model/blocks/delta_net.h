#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "model/block.h"
#include "model/blocks/convolution.h"
#include "model/blocks/recurrent_heads.h"

namespace kvfork {

// Gated DeltaNet. With (q, k, v, z) = in(norm(residual)), q, k and v go through a convolution, q
// and k are cut to unit length, and residual += out(head_norm(delta_rule(q, k, v)) * silu(z)).
struct DeltaNetBlock final : Block {
  DeltaNetBlock(Loader& loader, const std::string& module, std::size_t width, double epsilon);

  void declare(Needs& needs) override;
  void run(const Pass& pass) const override;

  std::unique_ptr<const Norm> norm;
  RecurrentHeads heads;
  ShortConvolution convolution;
  Linear in;  // q, k, v, z, the betas, the steps
  std::unique_ptr<const Norm> query_norm;
  std::unique_ptr<const Norm> key_norm;
  std::unique_ptr<const Norm> head_norm;
  Linear out;
};

}  // namespace kvfork
