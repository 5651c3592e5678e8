// A model is a list of blocks, each of which reads the residual stream and writes to it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "backend/backend.h"
#include "tensor/token_states.h"

namespace kvfork {

// What a model's blocks ask for, added up.
struct Needs {
  StateShape state;  // The hidden size and the element are the engine's to fill in.
  Features features;
  std::size_t sliding_window = 0;  // Of the layers that have one.
  // The multiply-adds of one token's products, and of its attention to one position.
  double work_per_token = 0;
  double work_per_position = 0;
  std::size_t sparsity = 1;      // A token uses one expert in this many.
  std::size_t lasting = 0;       // How many activations Pass::lasting holds.
  bool reads_token_ids = false;  // After the embedding, so that no vector can stand for a token.
};

// A step on its way through the blocks. Only `residual` and `lasting` outlive a block.
struct Pass {
  Extensions& extensions() const { return backend.extensions(); }

  Backend& backend;
  Activations& residual;
  Activations& wide;  // Queries, keys and values; or an MLP's inside.
  Activations& attended;
  Activations& branch;  // What is about to join the residual stream.
  std::span<const std::unique_ptr<Activations>> lasting;
};

// It owns its weights, and keeps nothing between steps but in the backend's pages and snapshots.
class Block {
 public:
  virtual ~Block() = default;

  // Adds what it needs to what the blocks before it do, and notes where its own state lies.
  virtual void declare(Needs& /*needs*/) {}
  virtual void run(const Pass& pass) const = 0;

 protected:
  Block() = default;
  Block(Block&&) = default;
};

}  // namespace kvfork
