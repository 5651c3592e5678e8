// How each number format multiplies. A format says how activations become an operand, and how one
// step along the depth feeds an accumulator:
//
//   kStepDepth, kStepBytes   the depth that a step covers, and its bytes in one panel
//   kTerms                   the instructions that a step chains on each accumulator
//   weights(step, part, t)   term t's weights, for one vector's worth of a panel's columns
//   activation(words, t)     what goes with them, from the step's 32-bit words of an operand row
//   kLineSteps               the steps that one Line of an operand lasts for
//   kMaxRows, kAccumulators  the tallest tile, and the registers that its sums may take
//   kIsGrouped               whether the sums are integers, scaled after each group of the depth
//   kOnMatrixUnit            whether matrix_unit.h multiplies them, rather than tile.h
#pragma once

#include <cstddef>
#include <type_traits>

#include "kernels/generic/simd.h"
#include "kernels/layout.h"

namespace kvfork::kernels {

// Activations that are multiplied as floats, rounded to bfloat16 first if kRound.
template <typename Isa, bool kRound>
struct FloatOperand {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::size_t kLineDepth = kLanes;

  // Writes two vectors of activations, from depth `k` on, to one row of a tile.
  static void put(Line* row, std::size_t tile_rows, std::size_t k, Floats first, Floats second) {
    put_one(row, tile_rows, k, first);
    put_one(row, tile_rows, k + V::kWidth, second);
  }

 private:
  static void put_one(Line* row, std::size_t tile_rows, std::size_t k, Floats x) {
    V::store(row[k / kLanes * tile_rows].lanes + k % kLanes, kRound ? V::round_to_bfloat16(x) : x);
  }
};

// Activations that stay in bfloat16 pairs, for a processor that multiplies those.
template <typename Isa>
struct PairOperand {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::size_t kLineDepth = 2 * kLanes;

  static void put(Line* row, std::size_t tile_rows, std::size_t k, Floats first, Floats second) {
    V::store(row[k / kLineDepth * tile_rows].lanes + k % kLineDepth / 2,
             Isa::to_pairs(first, second));
  }
};

template <typename Isa>
struct Float32Weights {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::size_t kStepDepth = 1;
  static constexpr std::size_t kStepBytes = kLanes * 4;
  static constexpr std::size_t kTerms = 1;
  static constexpr std::size_t kLineSteps = kLanes;
  static constexpr std::size_t kMaxRows = Isa::kMaxRows;
  static constexpr std::size_t kAccumulators = Isa::kAccumulators;
  static constexpr bool kIsGrouped = false;
  static constexpr bool kOnMatrixUnit = false;

  static Floats activation(const float* words, std::size_t /*term*/) {
    return Isa::broadcast(words);
  }
  static Floats weights(const std::byte* step, std::size_t part, std::size_t /*term*/) {
    return V::load(step + part * sizeof(Floats));
  }
  static Floats accumulate(Floats x, Floats w, Floats sum) { return Isa::fma(x, w, sum); }
};

template <typename Isa>
struct Float16Weights : Float32Weights<Isa> {
  using Floats = typename Isa::Floats;
  static constexpr std::size_t kStepBytes = kLanes * 2;

  static Floats weights(const std::byte* step, std::size_t part, std::size_t /*term*/) {
    return Isa::load_float16(step + part * sizeof(Floats) / 2);
  }
};

// Widens in registers. The odd element of a pair goes first, as in Intel's vdpbf16ps.
template <typename Isa>
struct WidenedBFloat16Weights : Float32Weights<Isa> {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::size_t kStepDepth = 2;
  static constexpr std::size_t kTerms = 2;
  static constexpr std::size_t kLineSteps = kLanes / 2;

  static Floats activation(const float* words, std::size_t term) {
    return Isa::broadcast(words + 1 - term);
  }
  static Floats weights(const std::byte* step, std::size_t part, std::size_t term) {
    const auto pairs = V::bits(V::load(step + part * sizeof(Floats)));
    if (term == 1) return V::from_bits(pairs << 16);
    if constexpr (requires { Isa::high_halves(pairs); }) {
      return V::from_bits(Isa::high_halves(pairs));
    } else {
      return V::from_bits(pairs & 0xFFFF0000U);
    }
  }
};

template <typename Isa>
struct PairedBFloat16Weights : Float32Weights<Isa> {
  using Floats = typename Isa::Floats;
  static constexpr std::size_t kStepDepth = 2;

  static Floats accumulate(Floats x, Floats w, Floats sum) { return Isa::dot_pairs(x, w, sum); }
};

// Quads of int8, and their int32 sums, travel in the lanes of a Floats, as bits.
template <typename Isa>
struct QuadWeights : Float32Weights<Isa> {
  using Floats = typename Isa::Floats;
  static constexpr std::size_t kStepDepth = 4;
  static constexpr std::size_t kMaxRows = Isa::kMaxInt8Rows;
  static constexpr std::size_t kAccumulators = Isa::kAccumulators * kMaxRows / Isa::kMaxRows;
  static constexpr bool kIsGrouped = true;

  static Floats accumulate(Floats x, Floats w, Floats sum) { return Isa::dot_quads(x, w, sum); }
};

// Multiplies the activations' magnitudes by weights whose bits are flipped where the activation is
// negative. A flipped weight is one less than its negation, which each sum's start makes up for.
template <typename Isa>
struct SplitSignQuadWeights : QuadWeights<Isa> {
  using Floats = typename Isa::Floats;
  static constexpr std::size_t kLineSteps = kLanes / 2;
  static constexpr std::size_t kAccumulators = Isa::kAccumulators;
  struct Activation {
    Floats magnitudes;
    Floats signs;
  };

  static Activation activation(const float* words, std::size_t /*term*/) {
    return {Isa::broadcast(words), Isa::broadcast(words + kLineSteps)};
  }
  // Each row reads the weights from memory, which leaves the registers to a wide tile of few rows.
  static const Floats* weights(const std::byte* step, std::size_t part, std::size_t /*term*/) {
    return reinterpret_cast<const Floats*>(step) + part;
  }
  static Floats accumulate(Activation x, const Floats* w, Floats sum) {
    return Isa::dot_quads(x.magnitudes, x.signs, w, sum);
  }
};

// Pairs of bfloat16 or quads of int8. The unit takes a panel's steps kLanes at a time.
template <std::size_t kDepth>
struct MatrixUnitWeights {
  static constexpr std::size_t kStepDepth = kDepth;
  static constexpr std::size_t kStepBytes = sizeof(Line);
  static constexpr std::size_t kMaxRows = 2 * kLanes;
  static constexpr bool kIsGrouped = kDepth == 4;
  static constexpr bool kOnMatrixUnit = true;
};

template <typename Isa>
concept HasMatrixUnit = requires { typename Isa::Unit; };
template <typename Isa>
concept MultipliesPairs = requires { &Isa::to_pairs; };

template <typename Isa>
using Int8Weights = std::conditional_t<
    HasMatrixUnit<Isa>, MatrixUnitWeights<4>,
    std::conditional_t<Isa::kSplitsSigns, SplitSignQuadWeights<Isa>, QuadWeights<Isa>>>;

// An arithmetic pairs an operand with the format of its own weights, keys and values.
template <typename Isa>
struct Float32Arithmetic {
  using Operand = FloatOperand<Isa, false>;
  using Weights = Float32Weights<Isa>;
  static constexpr bool kIsNarrow = false;
};

template <typename Isa>
struct BFloat16Arithmetic {
  using Operand =
      std::conditional_t<MultipliesPairs<Isa>, PairOperand<Isa>, FloatOperand<Isa, true>>;
  using Weights =
      std::conditional_t<HasMatrixUnit<Isa>, MatrixUnitWeights<2>,
                         std::conditional_t<MultipliesPairs<Isa>, PairedBFloat16Weights<Isa>,
                                            WidenedBFloat16Weights<Isa>>>;
  static constexpr bool kIsNarrow = true;
};

}  // namespace kvfork::kernels
