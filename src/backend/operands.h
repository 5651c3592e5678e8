// What a model hands to a backend: descriptions of weights, and the handles it gets back.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "tensor/operations.h"
#include "tensor/tensor_source.h"

namespace kvfork {

struct MatrixSource {
  std::size_t inputs() const {
    return transposed ? parts.front()->rows() : parts.front()->columns();
  }
  std::size_t outputs_of(const TensorSource& part) const {
    return transposed ? part.columns() : part.rows();
  }

  // Each [outputs, inputs], side by side in the result.
  std::vector<std::shared_ptr<const TensorSource>> parts;
  bool transposed = false;  // The parts are [inputs, outputs].
  std::vector<float> bias;  // For all the parts, or empty.
  Output output = Output::kPlain;
  // In every dtype it keeps the checkpoint's precision, and is multiplied in float32. That is for
  // a table that is only ever looked up, and for a router.
  bool is_exact = false;
  bool is_head = false;

  // All the rest belong to features.
  float scale = 1;  // These two are `output`'s.
  float limit = 0;
  float lookup_scale = 1;
  bool alternates = false;     // The gates are the even outputs, rather than the first half.
  bool stays_on_disk = false;  // For a large table, of which a token needs one row.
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

// The same columns of every row.
struct Columns {
  Activations& rows;
  std::size_t first = 0;
  std::size_t count = 0;  // 0 is all.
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

  // All the rest belong to features.
  float rope_scale = 1;      // Of RoPE's cosines and sines.
  float cap = 0;             // Unless it is 0, a scaled score becomes cap * tanh(x / cap).
  std::vector<float> sinks;  // For each query head a score that has no value, or empty.
  // An earlier block has stored `layer` in this step, and left its keys and values in `qkv`.
  bool shares_keys = false;
};

// How a row's experts are chosen and weighed. Ties go to the lower index.
struct Routing {
  std::size_t chosen = 1;
  // If empty, the weights are a softmax over all. Otherwise each is a sigmoid, and experts are
  // chosen by that plus this.
  std::vector<float> sigmoid_bias;
  // Only the best groups of neighbours compete. A group is as good as its best two.
  std::size_t groups = 1;
  std::size_t chosen_groups = 1;
  bool renormalises = true;   // So that the chosen weights sum to one,
  std::vector<float> scales;  // before each is multiplied by its expert's, if there are any.
};

struct Experts {
  Routing routing;
  std::vector<std::unique_ptr<const Matrix>> up;  // With the activation.
  std::vector<std::unique_ptr<const Matrix>> down;
};

// A causal convolution of each channel by itself. Its state is [1][taps - 1][channels].
struct Convolution {
  static constexpr std::size_t kMaxTaps = 16;

  std::size_t part = 0;        // Of the recurrent state.
  std::vector<float> weights;  // [taps][channels]. The last tap meets the newest token.
  std::vector<float> bias;
  bool has_silu = false;
};

// Linear attention. Each head's state S is [key size][value size], and for each token:
//   step = softplus(gate + step_bias), within its limits
//   S = exp(-step * decay_rate) * S + key delta'
//   out = S'query + skip * value
// In Mamba-2, delta = step * value. Under the delta rule it is sigmoid(beta) * (value - S'key),
// with the S that has decayed.
struct Recurrence {
  // Whose query and key one of `heads` takes.
  std::size_t key_head_of(std::size_t head, std::size_t heads) const {
    return key_heads_take_turns ? head % key_heads : head / (heads / key_heads);
  }

  std::size_t part = 0;  // Of the recurrent state.
  std::size_t key_heads = 0;
  bool key_heads_take_turns = false;
  // The first column of each, in the input and then in the gates.
  std::size_t queries = 0;
  std::size_t keys = 0;
  std::size_t values = 0;
  std::size_t steps = 0;
  std::optional<std::size_t> betas;  // Set for the delta rule.

  std::vector<float> step_bias;  // Each by head.
  std::vector<float> decay_rates;
  std::vector<float> skips;  // Or empty.
  float least_step = 0;
  float most_step = std::numeric_limits<float>::max();
};

}  // namespace kvfork
