#pragma once

#include <memory>
#include <utility>

#include "model/block.h"

namespace kvfork {

// The last block: normalises the residual stream, and keeps it as each token's hidden state.
class FinalNormBlock final : public Block {
 public:
  explicit FinalNormBlock(std::unique_ptr<const Norm> norm) : norm_(std::move(norm)) {}

  void run(const Pass& pass) const override { pass.backend.finish(pass.residual, *norm_); }

 private:
  std::unique_ptr<const Norm> norm_;
};

}  // namespace kvfork
