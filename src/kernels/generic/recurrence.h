// The kernels of layers that keep a state in place of keys and values.
#pragma once

#include <cstddef>

#include "kernels/generic/simd.h"
#include "kernels/kernels.h"

namespace kvfork::kernels {

template <typename Isa>
void convolve(const ConvolutionRow& arguments) {
  using V = Simd<Isa>;
  const ConvolutionRow row = arguments;  // The stores below cannot alias a copy.
  for (std::size_t i = 0; i < row.channels; i += V::kWidth) {
    auto sum = V::load(row.bias, i, row.channels);
    for (std::size_t tap = 0; tap < row.taps; ++tap) {
      sum = Isa::fma(V::load(row.inputs[tap], i, row.channels),
                     V::load(row.weights + tap * row.weights_stride, i, row.channels), sum);
    }
    V::store(row.out, i, row.channels, row.has_silu ? V::gate(sum, sum) : sum);
  }
}

// Takes tokens one by one through a few columns of a state, which stay in the first-level cache.
//
// A token's output is made from the state before it, so one that is only tried writes nothing. Each
// sum is one chain down the state's rows. One pass writes a token and reads for the next.
template <typename Isa, bool kErases, std::size_t kLines>
class ScanKernel {
 public:
  static void run(const ScanBlock& block, std::size_t column) {
    for (; column + (kLines - 1) * kLanes < block.columns; column += kLines * kLanes) {
      Sums sums = pass<false, true>(block, block.from + column, column, 0, {});
      const float* state = block.from + column;
      for (std::size_t next = 1; next < block.tokens; ++next) {
        sums = pass<true, true>(block, state, column, next, answer(block, column, next - 1, sums));
        state = block.to + column;
      }
      const Vectors delta = answer(block, column, block.tokens - 1, sums);
      if (block.to != nullptr) pass<true, false>(block, state, column, block.tokens, delta);
    }
    if constexpr (kLines > 1) ScanKernel<Isa, kErases, 1>::run(block, column);
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::size_t kParts = kLines * V::kParts;

  struct Vectors {
    Floats parts[kParts];
  };
  struct Sums {
    Vectors of_query;
    Vectors of_key;
  };

  // Writes the token before `token`, whose update is `delta`, and reads for `token`.
  template <bool kWrites, bool kReads>
  [[gnu::always_inline]] static Sums pass(const ScanBlock& block, const float* from,
                                          std::size_t column, std::size_t token, Vectors delta) {
    const std::size_t stride = block.state_stride;
    const std::size_t depth = block.key_dim;
    const std::size_t written = kWrites ? token - 1 : 0;
    const float* const written_key = block.keys + written * block.stride;
    const float* const key = block.keys + (kReads ? token : 0) * block.stride;
    const float* const query = block.queries + (kReads ? token : 0) * block.stride;
    const Floats decay = V::splat(block.gates[written * block.gates_stride].decay);
    float* const to = kWrites ? block.to + column : nullptr;

    // Tokens lie too far apart for the processor to foresee.
    for (std::size_t i = 0; i < depth && token + 1 < block.tokens; i += kLanes) {
      __builtin_prefetch(key + block.stride + i);
      __builtin_prefetch(query + block.stride + i);
    }
    for (std::size_t line = 0; line < kLines && kReads; ++line) {
      __builtin_prefetch(block.values + token * block.stride + column + line * kLanes);
    }

    Sums sums{};
#pragma GCC unroll 2
    for (std::size_t i = 0; i < depth; ++i) {
      // The last pass has time to spare, and the next strip lies right after this one.
      for (std::size_t line = 0; line < kLines && !kReads; ++line) {
        V::prefetch(block.from + column + line * kLanes + (depth + i) * stride);
      }
#pragma GCC unroll 4
      for (std::size_t part = 0; part < kParts; ++part) {
        Floats state = V::load(from + i * stride + part * V::kWidth);
        if constexpr (kWrites) {
          state = Isa::fma(Isa::broadcast(written_key + i), delta.parts[part], state * decay);
          V::store(to + i * stride + part * V::kWidth, state);
        }
        if constexpr (kReads) {
          Floats& of_query = sums.of_query.parts[part];
          Floats& of_key = sums.of_key.parts[part];
          of_query = Isa::fma(Isa::broadcast(query + i), state, of_query);
          if constexpr (kErases) of_key = Isa::fma(Isa::broadcast(key + i), state, of_key);
        }
      }
    }
    return sums;
  }

  // Writes the token's output, and returns its update.
  [[gnu::always_inline]] static Vectors answer(const ScanBlock& block, std::size_t column,
                                               std::size_t token, const Sums& sums) {
    const Gates gates = block.gates[token * block.gates_stride];
    Vectors delta{};
#pragma GCC unroll 4
    for (std::size_t part = 0; part < kParts; ++part) {
      const std::size_t at = column + part * V::kWidth;
      if (at >= block.columns) continue;
      const Floats value = V::load(block.values + token * block.stride, at, block.columns);
      delta.parts[part] = (value - sums.of_key.parts[part] * gates.decay) * gates.write;
      V::store(block.out + token * block.out_stride, at, block.columns,
               sums.of_query.parts[part] * gates.decay + delta.parts[part] * gates.overlap +
                   value * gates.skip);
    }
    return delta;
  }
};

template <typename Isa>
void scan(const ScanBlock& block) {
  // One vector's chains alone leave half of the multipliers idle.
  constexpr std::size_t kLines = Simd<Isa>::kParts == 1 ? 2 : 1;
  if (block.erases) {
    ScanKernel<Isa, true, kLines>::run(block, 0);
  } else {
    ScanKernel<Isa, false, kLines>::run(block, 0);
  }
}

}  // namespace kvfork::kernels
