#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "model/block.h"
#include "model/blocks/convolution.h"
#include "model/blocks/recurrent_heads.h"

namespace kvfork {

// Mamba-2. With (z, x, B, C) = in(norm(residual)), x, B and C go through a convolution, and
// residual += out(group_norm(scan(x, B, C) * silu(z))). B is the key, C the query and x the value.
struct MambaBlock final : Block {
  MambaBlock(Loader& loader, const std::string& module, std::size_t width, double epsilon);

  void declare(Needs& needs) override;
  void run(const Pass& pass) const override;

  std::unique_ptr<const Norm> norm;
  RecurrentHeads heads;
  ShortConvolution convolution;
  Linear in;  // z, x, B, C, the steps
  std::unique_ptr<const Norm> group_norm;
  Linear out;
};

}  // namespace kvfork
