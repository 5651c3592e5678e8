// The element-wise functions that models ask for, and kernels carry out.
#pragma once

#include <cstdint>

namespace kvfork {

// What a projection does with its sums, after the bias. The first three multiply them by its scale.
enum class Output : std::uint8_t {
  kPlain,
  kResidual,  // Adds them to what is there.
  kCapped,    // limit * tanh(x / limit)
  kGeluTanh,
  kGeluErf,
  kRelu,
  kReluSquared,
  // From here on, half of the outputs gate the other half.
  kSwiGlu,         // silu(gate) * up
  kGeGlu,          // gelu_tanh(gate) * up
  kClampedSwiGlu,  // gate * sigmoid(1.702 gate) * (up + 1), with both held to the limit
};

constexpr bool is_gated(Output output) { return output >= Output::kSwiGlu; }

// What becomes of x, given y.
enum class Combination : std::uint8_t {
  kCopy,
  kAdd,
  kMultiply,
  kSigmoidGate,  // x * sigmoid(y)
  kSiluGate,     // x * silu(y)
};

}  // namespace kvfork
