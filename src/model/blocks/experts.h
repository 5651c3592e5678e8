#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "model/block.h"
#include "model/blocks/mlp.h"
#include "model/loader.h"

namespace kvfork {

// residual += experts(norm(residual)) + shared(norm(residual)), where a router chooses each token's
// experts.
struct ExpertsBlock final : Block {
  // Reads the number of experts, and of those chosen, from these keys.
  ExpertsBlock(Loader& loader, const Dimensions& dimensions, const std::string& count_key,
               const std::string& chosen_key);

  // From `module`, whether it has them one by one or stacked.
  void load(Loader& loader, const std::string& module, std::size_t inputs, std::size_t inner,
            Output activation);

  void declare(Needs& needs) override;
  void run(const Pass& pass) const override;

  std::size_t count;
  double expert_work = 0;
  std::unique_ptr<const Norm> norm;
  Linear router;
  Experts experts;

  // All the rest may be absent.
  std::unique_ptr<const Norm> router_norm;  // In place of `norm`.
  Linear to_latent;                         // These two wrap the experts.
  Linear from_latent;
  std::unique_ptr<const Norm> experts_norm;  // Of their sum.
  std::optional<MlpBlock> shared;            // Its own norm, if it has one, takes `norm`'s place.
  Linear shared_gate;                        // One output, whose sigmoid multiplies `shared`.
  std::unique_ptr<const Norm> out_norm;      // Of all that joins the residual stream.
};

}  // namespace kvfork
