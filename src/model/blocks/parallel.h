#pragma once

#include <utility>

#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"

namespace kvfork {

// residual += mlp(residual) + attention(residual)
class ParallelBlock final : public Block {
 public:
  ParallelBlock(AttentionBlock attention, MlpBlock mlp)
      : attention_(std::move(attention)), mlp_(std::move(mlp)) {}

  void declare(Needs& needs) override {
    attention_.declare(needs);
    mlp_.declare(needs);
  }

  // Attention's result waits while the MLP runs, so the residual stream needs no copy.
  void run(const Pass& pass) const override {
    attention_.attend(pass);
    mlp_.run(pass);
    attention_.add_to_residual(pass);
  }

 private:
  AttentionBlock attention_;
  MlpBlock mlp_;
};

}  // namespace kvfork
