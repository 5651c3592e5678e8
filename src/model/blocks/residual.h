// Blocks that change the residual stream in place.
#pragma once

#include <memory>
#include <utility>

#include "model/block.h"

namespace kvfork {

class ScaleBlock final : public Block {
 public:
  explicit ScaleBlock(float factor) : factor_(factor) {}

  void declare(Needs& needs) override { needs.features.insert(Feature::kRowOperations); }
  void run(const Pass& pass) const override {
    pass.extensions().combine(Combination::kCopy, {pass.residual}, {pass.residual}, factor_);
  }

 private:
  float factor_;
};

class NormBlock final : public Block {
 public:
  explicit NormBlock(std::unique_ptr<const Norm> norm) : norm_(std::move(norm)) {}

  void declare(Needs& needs) override { needs.features.insert(Feature::kRowOperations); }
  void run(const Pass& pass) const override {
    pass.extensions().normalise({pass.residual}, *norm_, /*group=*/0);
  }

 private:
  std::unique_ptr<const Norm> norm_;
};

}  // namespace kvfork
