#include "model/transformer.h"

namespace kvfork {

ForwardPass::ForwardPass(const Transformer& transformer, Backend& backend)
    : transformer_(&transformer), backend_(&backend), lasting_(transformer.needs.lasting) {
  for (auto& activations : lasting_) activations = backend.make_activations();
}

void ForwardPass::run(const Batch& batch) {
  backend_->begin(batch);
  const Pass pass = {*backend_, *residual_, *wide_, *attended_, *branch_, lasting_};
  for (const auto& block : transformer_->blocks) block->run(pass);
}

}  // namespace kvfork
