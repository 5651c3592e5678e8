#include "model/transformer.h"

namespace kvfork {

double Transformer::work_per_token() const {
  const Dimensions& d = dimensions;
  const std::size_t mlp_matrices = d.gated_mlp ? 3 : 2;
  return static_cast<double>(d.layers * d.hidden_size) *
         static_cast<double>(2 * (d.heads + d.kv_heads) * d.head_dim + mlp_matrices * d.mlp_size);
}

double Transformer::work_per_position() const {
  return static_cast<double>(2 * dimensions.layers * dimensions.heads * dimensions.head_dim);
}

ForwardPass::ForwardPass(const Transformer& transformer, Backend& backend)
    : transformer_(&transformer),
      backend_(&backend),
      residual_(backend.make_activations()),
      wide_(backend.make_activations()),
      attended_(backend.make_activations()) {}

void ForwardPass::run(const Batch& batch) {
  backend_->begin(batch);
  backend_->embed(*transformer_->embeddings, transformer_->positions.get(), *residual_);
  for (const auto& [attention, mlp] : transformer_->layers) {
    backend_->project(*residual_, attention.norm.get(), *attention.qkv, *wide_);
    backend_->attend(*wide_, attention.attention, *attended_);
    backend_->project(*attended_, nullptr, *attention.out, *residual_);

    backend_->project(*residual_, mlp.norm.get(), *mlp.up, *wide_);
    backend_->project(*wide_, nullptr, *mlp.down, *residual_);
  }
  backend_->finish(*residual_, *transformer_->final_norm);
}

}  // namespace kvfork
