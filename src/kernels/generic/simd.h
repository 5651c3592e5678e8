// Vector arithmetic for any instruction set, on the compiler's own vector types.
//
// Everything in this folder is a template over an `Isa` (see ../isa/), and calls no inline function
// from outside. Otherwise the linker could keep a wide copy of shared code and hand it to a narrow
// processor; a test checks the object files for that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "kernels/layout.h"

namespace kvfork::kernels {

inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

template <typename Isa>
struct Simd {
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  using Integers = decltype(Floats{} < Floats{});
  static constexpr std::size_t kWidth = sizeof(Floats) / sizeof(float);
  static constexpr std::size_t kParts = kLanes / kWidth;  // Vectors a Line.

  static Floats splat(float x) { return x - Floats{}; }
  static Words bits(Floats x) { return __builtin_bit_cast(Words, x); }
  static Floats from_bits(Words x) { return __builtin_bit_cast(Floats, x); }
  static Floats from_integers(Words x) {
    return __builtin_convertvector(__builtin_bit_cast(Integers, x), Floats);
  }
  static Floats from_top_byte(Words x) {
    return __builtin_convertvector(__builtin_bit_cast(Integers, x) >> 24, Floats);
  }
  static Floats max(Floats a, Floats b) { return a > b ? a : b; }

  static Words lane_numbers() {
    return []<std::size_t... kLane>(std::index_sequence<kLane...>) {
      return Words{kLane...};
    }(std::make_index_sequence<kWidth>());
  }

  static Floats load(const void* from) {
    Floats x;
    __builtin_memcpy(&x, from, sizeof x);
    return x;
  }
  static void store(void* to, Floats x) { __builtin_memcpy(to, &x, sizeof x); }

  // Into the second-level cache, which can wait for more lines, unless the path prefers the first.
  [[gnu::always_inline]] static void prefetch(const void* at) {
    constexpr int kLocality = requires { Isa::kPrefetchesToFirstLevel; } ? 3 : 2;
    __builtin_prefetch(at, 0, kLocality);
  }

  // Elements [at, at + kWidth) of an array of `count`; those past its end read as `fill`.
  static Floats load(const float* from, std::size_t at, std::size_t count, float fill = 0) {
    if (at + kWidth <= count) [[likely]] {
      return load(from + at);
    }
    float lanes[kWidth];
    for (std::size_t i = 0; i < kWidth; ++i) lanes[i] = at + i < count ? from[at + i] : fill;
    return load(lanes);
  }
  static void store(float* to, std::size_t at, std::size_t count, Floats x) {
    if (at + kWidth <= count) [[likely]] {
      store(to + at, x);
    } else {
      __builtin_memcpy(to + at, &x, (count - at) * sizeof(float));
    }
  }

  static float sum_lanes(Floats x) {
    return fold(x, [](Floats a, Floats b) { return a + b; });
  }
  static std::uint32_t sum_words(Words x) {
    const auto add = [](Floats a, Floats b) { return from_bits(bits(a) + bits(b)); };
    return __builtin_bit_cast(std::uint32_t, fold(from_bits(x), add));
  }
  // A sum that crosses lanes runs as kLanes chains, so its bits are the same at any kWidth.
  struct Chains {
    Floats parts[kParts] = {};

    float total() {
      for (std::size_t half = kParts / 2; half > 0; half /= 2) {
        for (std::size_t part = 0; part < half; ++part) parts[part] += parts[part + half];
      }
      return sum_lanes(parts[0]);
    }
  };
  // add(i, sum) returns the sum with the terms [i, i + kWidth) added.
  [[gnu::always_inline]] static float sum(std::size_t count, auto add) {
    Chains chains;
    for (std::size_t line = 0; line < count; line += kLanes) {
#pragma GCC unroll 4
      for (std::size_t part = 0; part < kParts; ++part) {
        const std::size_t i = line + part * kWidth;
        if (i < count) chains.parts[part] = add(i, chains.parts[part]);
      }
    }
    return chains.total();
  }

  static float max_lanes(Floats x) {
    return fold(x, [](Floats a, Floats b) { return max(a, b); });
  }

  // To nearest even.
  static Floats round_to_bfloat16(Floats x) {
    return from_bits((bits(x) + 0x7FFFU + (bits(x) >> 16 & 1U)) & 0xFFFF0000U);
  }

  // For x <= 88, within about 3 ulp. exp(0) is exactly 1, anything below -87 gives exactly 0, and a
  // NaN stays one.
  static Floats exp(Floats x) {
    // Adding this leaves round(x / ln 2), with the exponent's bias, in the low bits.
    constexpr float kShifter = 0x1.8p23F + 127;
    const Floats shifted = Isa::fma(x, splat(0x1.715476p0F), splat(kShifter));
    const Floats n = shifted - kShifter;
    // ln 2 in two parts, the first short enough that its product with n is exact.
    const Floats r = Isa::fma(n, splat(-0x1.7f7d1cp-20F), Isa::fma(n, splat(-0x1.62e4p-1F), x));
    // The minimax polynomial for |r| <= ln 2 / 2.
    Floats p = Isa::fma(r, splat(0.00829031505F), splat(0.0418979302F));
    p = Isa::fma(r, p, splat(0.166676357F));
    p = Isa::fma(r, p, splat(0.499991506F));
    p = Isa::fma(r, p, splat(0.999999702F));
    p = Isa::fma(r, p, splat(1));
    return x < -87.0F ? Floats{} : p * from_bits(bits(shifted) << 23);
  }

  // x * sigmoid(y)
  static Floats gate(Floats x, Floats y) { return x / (exp(-max(y, splat(-88))) + 1.0F); }

  // Within about 1e-7, and a NaN stays one.
  static Floats tanh(Floats x) {
    const Floats small = exp(max(x, -x) * -2.0F);
    const Floats size = (1.0F - small) / (1.0F + small);
    return x < 0.0F ? -size : size;
  }

  // Replaces each x <= 0 by 2^(x * scale), within about 3 ulp, given floor = -127 / scale. That is
  // exactly 1 at 0 and exactly 0 from the floor down, and a NaN stays one. The vectors go through
  // each step together, as one chain alone is too long for the processor to look past.
  template <std::size_t kCount>
  [[gnu::always_inline]] static void exp2_scaled(Floats (&x)[kCount], Floats scale, Floats floor) {
    constexpr float kShifter = 0x1.8p23F + 127;
    Floats shifted[kCount];
    Floats p[kCount];
    const auto each = [](auto step) {
      [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
        (step(kIndex), ...);
      }(std::make_index_sequence<kCount>());
    };
    each([&](std::size_t i) { x[i] = max(floor, x[i]); });
    each([&](std::size_t i) { shifted[i] = Isa::fma(x[i], scale, splat(kShifter)); });
    each([&](std::size_t i) { x[i] = Isa::fma(x[i], scale, kShifter - shifted[i]); });
    // The minimax polynomial for |x| <= 1/2.
    each([&](std::size_t i) {
      p[i] = Isa::fma(x[i], splat(0.00132647273F), splat(0.00967151299F));
    });
    each([&](std::size_t i) { p[i] = Isa::fma(x[i], p[i], splat(0.0555073358F)); });
    each([&](std::size_t i) { p[i] = Isa::fma(x[i], p[i], splat(0.240222424F)); });
    each([&](std::size_t i) { p[i] = Isa::fma(x[i], p[i], splat(0.693147004F)); });
    each([&](std::size_t i) { p[i] = Isa::fma(x[i], p[i], splat(1)); });
    each([&](std::size_t i) { x[i] = p[i] * from_bits(bits(shifted[i]) << 23); });
  }

  // Swaps each lane with the one `kDistance` away.
  template <std::size_t kDistance>
  static Floats swap(Floats x) {
    return [x]<std::size_t... kLane>(std::index_sequence<kLane...>) {
      return __builtin_shufflevector(x, x, (kLane ^ kDistance)...);
    }(std::make_index_sequence<kWidth>());
  }

 private:
  template <std::size_t kDistance = kWidth / 2, typename Combine>
  static float fold(Floats x, Combine combine) {
    if constexpr (kDistance == 0) {
      return x[0];
    } else {
      return fold<kDistance / 2>(combine(x, swap<kDistance>(x)), combine);
    }
  }
};

}  // namespace kvfork::kernels
