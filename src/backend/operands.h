// What a model hands to a backend: descriptions of weights, and the handles it gets back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tensor/tensor_source.h"

namespace kvfork {

// What a projection does with its sums, after the bias.
enum class Output : std::uint8_t {
  kPlain,
  kResidual,  // Adds them to what is there.
  kGeluTanh,
  kGeluErf,
  kSwiGlu,  // silu(first part) * second part
};

struct MatrixSource {
  // Each [outputs, inputs], side by side in the result.
  std::vector<std::shared_ptr<const TensorSource>> parts;
  bool transposed = false;  // The parts are [inputs, outputs].
  std::vector<float> bias;  // For all the parts, or empty.
  Output output = Output::kPlain;
  // A table that is only ever looked up keeps the checkpoint's precision.
  bool lookup_only = false;
  bool is_head = false;
};

// A backend's own data. Each is of use only to the backend that made it.
class Matrix {
 public:
  virtual ~Matrix() = default;
};

class Norm {
 public:
  virtual ~Norm() = default;
};

// [the batch's rows, the width of whatever wrote it last]
class Activations {
 public:
  virtual ~Activations() = default;
};

// Causal self-attention of one layer. The sizes of keys and values are the pages' own.
struct Attention {
  std::size_t layer = 0;
  std::size_t heads = 0;
  float scale = 1;
  std::size_t window = 0;  // How many positions a token sees, its own included. 0 is all.
  // RoPE's radians per position, or null. n of them rotate the first 2n numbers of each head.
  std::shared_ptr<const std::vector<float>> frequencies;
  // Applied to each head before RoPE, or null.
  std::unique_ptr<const Norm> query_norm;
  std::unique_ptr<const Norm> key_norm;
};

}  // namespace kvfork
