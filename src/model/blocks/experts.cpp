#include "model/blocks/experts.h"

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "model/blocks/branch.h"

namespace kvfork {
namespace {

// In all layers together. Qwen3.5 397B has 30,720.
constexpr std::size_t kMaxExperts = 1 << 16;

}  // namespace

ExpertsBlock::ExpertsBlock(Loader& loader, const Dimensions& dimensions,
                           const std::string& count_key, const std::string& chosen_key)
    : count(loader.size(count_key, kMaxExperts / dimensions.layers)) {
  experts.routing.chosen = loader.size(chosen_key, count);
}

void ExpertsBlock::load(Loader& loader, const std::string& module, std::size_t inputs,
                        std::size_t inner, Output activation) {
  const bool gated = is_gated(activation);
  expert_work = static_cast<double>((gated ? 3 : 2) * inputs * inner);
  const Module all_up = {module + (gated ? ".gate_up_proj" : ".up_proj"), (gated ? 2 : 1) * inner};
  const Module all_down = {module + ".down_proj", inputs};
  // A dry run expects both spellings.
  if (loader.is_dry() || loader.has(all_down.name)) {
    experts.up = loader.stacked(all_up, count, inputs, {.output = activation});
    experts.down = loader.stacked(all_down, count, inner, {});
    if (!loader.is_dry()) return;
  }
  const auto up_update = loader.stacked_update(all_up, count, inputs);
  const auto down_update = loader.stacked_update(all_down, count, inner);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string at = concat(module, ".", i, ".");
    std::vector<Module> up = {{at + "up_proj", inner}};
    if (gated) up.insert(up.begin(), Module{at + "gate_proj", inner});
    for (std::size_t part = 0; up_update && part < up.size(); ++part) {
      up[part].update = up_update->slice(i, part * inner, inner);
    }
    Module down = {at + "down_proj", inputs};
    if (down_update) down.update = down_update->slice(i, 0, inputs);
    experts.up.push_back(loader.linear(up, inputs, activation).matrix);
    experts.down.push_back(loader.linear({down}, inner, Output::kPlain).matrix);
  }
}

void ExpertsBlock::declare(Needs& needs) {
  const std::size_t chosen = experts.routing.chosen;
  needs.features.insert({Feature::kExperts, Feature::kRowOperations});
  needs.sparsity = std::max(needs.sparsity, count / chosen);
  needs.work_per_token += router.work() + static_cast<double>(chosen) * expert_work +
                          to_latent.work() + from_latent.work();
  if (shared) shared->declare(needs);
}

void ExpertsBlock::run(const Pass& pass) const {
  Backend& backend = pass.backend;
  Extensions& extensions = pass.extensions();
  backend.project(pass.residual, (router_norm ? router_norm : norm).get(), *router.matrix,
                  pass.attended);
  if (to_latent.matrix) {
    backend.project(pass.residual, norm.get(), *to_latent.matrix, pass.branch);
    extensions.mix(pass.attended, pass.branch, nullptr, experts, pass.wide);
    backend.project(pass.wide, nullptr, *from_latent.matrix, pass.branch);
  } else {
    extensions.mix(pass.attended, pass.residual, norm.get(), experts, pass.branch);
  }
  if (experts_norm) extensions.normalise({pass.branch}, *experts_norm, /*group=*/0);

  if (shared) {
    const Norm* const own = (shared->norm ? shared->norm : norm).get();
    backend.project(pass.residual, own, *shared->up.matrix, pass.wide);
    if (shared_gate.matrix) {
      backend.project(pass.residual, own, *shared_gate.matrix, pass.attended);
      extensions.combine(Combination::kSigmoidGate, {pass.wide}, {pass.attended}, 1);
    }
    add_branch(pass, pass.wide, shared->down, shared->out_norm.get(), pass.attended, pass.branch);
  }
  if (out_norm) extensions.normalise({pass.branch}, *out_norm, /*group=*/0);
  extensions.combine(Combination::kAdd, {pass.residual}, {pass.branch}, 1);
}

}  // namespace kvfork
