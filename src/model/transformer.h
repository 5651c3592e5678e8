#pragma once

#include <concepts>
#include <memory>
#include <utility>
#include <vector>

#include "backend/backend.h"
#include "model/block.h"
#include "model/dimensions.h"

namespace kvfork {

// What a family's file builds: blocks that lead from a step's inputs to its final hidden states,
// and a head that makes logits of those.
struct Transformer {
  template <std::derived_from<Block> Kind>
  void add(Kind block) {
    block.declare(needs);
    blocks.push_back(std::make_unique<Kind>(std::move(block)));
  }

  Dimensions dimensions;
  std::shared_ptr<const Matrix> head;
  std::vector<std::unique_ptr<const Block>> blocks;
  Needs needs;
};

// Runs batches through a transformer. It owns the activations.
class ForwardPass {
 public:
  ForwardPass(const Transformer& transformer, Backend& backend);

  // Stores every row's keys, values and final hidden state.
  void run(const Batch& batch);

 private:
  const Transformer* transformer_;
  Backend* backend_;
  std::unique_ptr<Activations> residual_ = backend_->make_activations();
  std::unique_ptr<Activations> wide_ = backend_->make_activations();
  std::unique_ptr<Activations> attended_ = backend_->make_activations();
  std::unique_ptr<Activations> branch_ = backend_->make_activations();
  std::vector<std::unique_ptr<Activations>> lasting_;
};

}  // namespace kvfork
