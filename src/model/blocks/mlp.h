#pragma once

#include <memory>
#include <string>

#include "model/block.h"
#include "model/loader.h"

namespace kvfork {

// residual += down(up(norm(residual)))
struct MlpBlock final : Block {
  void declare(Needs& needs) override;
  void run(const Pass& pass) const override;

  std::unique_ptr<const Norm> norm;  // Or null.
  Linear up;                         // With its activation, and its gate if it has one.
  Linear down;                       // See add_branch().
  std::unique_ptr<const Norm> out_norm;
};

// Refuses the activation under `key`, if there is one, unless it is that of this Output.
void require_activation(const Loader& loader, const std::string& key, Output output);

// The exact GELU or the one with tanh, by transformers' names. Any other activation is refused.
Output read_gelu(Loader& loader, const std::string& key, const std::string& fallback);

}  // namespace kvfork
