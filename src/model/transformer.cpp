#include "model/transformer.h"

namespace kvfork {

ForwardPass::ForwardPass(const Transformer& transformer, Backend& backend)
    : transformer_(&transformer), backend_(&backend), lasting_(transformer.needs.lasting) {
  for (auto& activations : lasting_) activations = backend.make_activations();
}

void ForwardPass::run(const Batch& batch, std::size_t depth) {
  backend_->begin(batch);
  const Pass pass = {*backend_, *residual_, *wide_, *attended_, *branch_, lasting_};
  const auto& blocks = transformer_->blocks;
  const std::vector<std::size_t>& ends = transformer_->blocks_at_depth;
  for (std::size_t layer = 0, block = 0; layer < ends.size() && layer <= depth; ++layer) {
    for (; block < ends[layer]; ++block) blocks[block]->run(pass);
    for (const Tap& tap : batch.taps) {
      if (tap.depth == layer) backend_->read_rows(*residual_, tap.row, tap.out);
    }
  }
  for (std::size_t block = ends.back(); block < blocks.size(); ++block) blocks[block]->run(pass);
}

}  // namespace kvfork
