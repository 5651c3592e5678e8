#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "backend/backend.h"

namespace kvfork {

struct Dimensions {
  std::size_t vocab_size = 0;
  std::size_t context_length = 0;
  std::size_t hidden_size = 0;
  std::size_t mlp_size = 0;
  bool gated_mlp = false;  // Whether a second matrix leads into the MLP, as its gate.
  std::size_t layers = 0;
  std::size_t heads = 0;
  std::size_t kv_heads = 0;
  std::size_t head_dim = 0;
};

struct AttentionBlock {
  std::unique_ptr<const Norm> norm;
  std::unique_ptr<const Matrix> qkv;
  Attention attention;
  std::unique_ptr<const Matrix> out;
};

struct MlpBlock {
  std::unique_ptr<const Norm> norm;
  std::unique_ptr<const Matrix> up;  // With its activation.
  std::unique_ptr<const Matrix> down;
};

// A pre-norm decoder. Each family's file builds one from the blocks above.
struct Transformer {
  struct Layer {
    AttentionBlock attention;
    MlpBlock mlp;
  };

  Dimensions dimensions;
  std::shared_ptr<const Matrix> embeddings;
  std::shared_ptr<const Matrix> positions;  // Null with RoPE.
  std::vector<Layer> layers;
  std::unique_ptr<const Norm> final_norm;
  std::shared_ptr<const Matrix> head;  // The embeddings themselves, if tied.

  // The multiply-adds of one token's products, and of its attention to one position.
  double work_per_token() const;
  double work_per_position() const;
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
  std::unique_ptr<Activations> residual_;
  std::unique_ptr<Activations> wide_;  // Queries, keys and values; then the MLP's inside.
  std::unique_ptr<Activations> attended_;
};

}  // namespace kvfork
