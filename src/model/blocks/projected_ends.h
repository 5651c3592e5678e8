// The first and last blocks of a model whose embeddings are narrower than its layers.
#pragma once

#include <memory>

#include "model/block.h"
#include "model/loader.h"

namespace kvfork {

// residual = in(embedding) + position
struct ProjectedEmbeddingBlock final : Block {
  void declare(Needs& needs) override { needs.features.insert(Feature::kRowOperations); }
  void run(const Pass& pass) const override {
    pass.backend.embed(*tokens, nullptr, pass.wide);
    pass.backend.project(pass.wide, nullptr, *in.matrix, pass.residual);
    pass.extensions().add_positions(*positions, pass.residual);
  }

  std::shared_ptr<const Matrix> tokens;
  Linear in;
  std::unique_ptr<const Matrix> positions;
};

// Keeps out(residual) as each token's hidden state, or with no `out` the residual stream itself.
struct ProjectedHiddenBlock final : Block {
  void declare(Needs& needs) override { needs.features.insert(Feature::kRowOperations); }
  void run(const Pass& pass) const override {
    if (out.matrix) pass.backend.project(pass.residual, nullptr, *out.matrix, pass.wide);
    pass.extensions().keep_hidden(out.matrix ? pass.wide : pass.residual);
  }

  Linear out;
};

}  // namespace kvfork
