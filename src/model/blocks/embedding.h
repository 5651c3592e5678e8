#pragma once

#include <memory>
#include <utility>

#include "model/block.h"

namespace kvfork {

// The first block: starts the residual stream from each row's token or input vector.
class EmbeddingBlock final : public Block {
 public:
  explicit EmbeddingBlock(std::shared_ptr<const Matrix> tokens,
                          std::unique_ptr<const Matrix> learned_positions = nullptr)
      : tokens_(std::move(tokens)), positions_(std::move(learned_positions)) {}

  void run(const Pass& pass) const override {
    pass.backend.embed(*tokens_, positions_.get(), pass.residual);
  }

 private:
  std::shared_ptr<const Matrix> tokens_;
  std::unique_ptr<const Matrix> positions_;
};

}  // namespace kvfork
