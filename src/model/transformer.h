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

  // The residual stream is now what that many layers make of the inputs.
  void mark_depth(std::size_t depth) {
    blocks_at_depth.resize(depth + 1);
    blocks_at_depth[depth] = blocks.size();
  }

  Dimensions dimensions;
  std::shared_ptr<const Matrix> head;  // Null if the checkpoint has none.
  std::vector<std::unique_ptr<const Block>> blocks;
  std::vector<std::size_t> blocks_at_depth;  // From 0 to the number of layers.
  Needs needs;
};

// Runs batches through a transformer. It owns the activations.
class ForwardPass {
 public:
  ForwardPass(const Transformer& transformer, Backend& backend);

  // Stores every row's keys, values and final hidden state. Layers past `depth` are left out, so
  // that state is then the logit lens's.
  void run(const Batch& batch, std::size_t depth);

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
