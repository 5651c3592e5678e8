// Routines on one row of floats.
#pragma once

#include <cstddef>

#include "kernels/generic/simd.h"
#include "tensor/operations.h"

namespace kvfork::kernels {

template <typename Isa>
struct RowKernels {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;

  static void norm(const float* x, std::size_t width, const float* weight, const float* bias,
                   float epsilon, float* out) {
    const auto count = static_cast<float>(width);
    const auto add = [&](std::size_t i, Floats sum) { return sum + V::load(x, i, width); };
    const float mean = bias != nullptr ? V::sum(width, add) / count : 0;
    const float squares = V::sum(width, [&](std::size_t i, Floats sum) {
      const Floats centred = V::load(x, i, width, mean) - mean;
      return Isa::fma(centred, centred, sum);
    });
    const float scale = 1 / __builtin_sqrtf(squares / count + epsilon);
    for (std::size_t i = 0; i < width; i += V::kWidth) {
      const Floats y = (V::load(x, i, width) - mean) * scale * V::load(weight, i, width);
      V::store(out, i, width, bias != nullptr ? y + V::load(bias, i, width) : y);
    }
  }

  static void rotate(const float* x, std::size_t width, const float* cos, const float* sin,
                     float* out) {
    const std::size_t half = width / 2;
    for (std::size_t i = 0; i < half; i += V::kWidth) {
      const Floats a = V::load(x, i, half);
      const Floats b = V::load(x + half, i, half);
      const Floats c = V::load(cos, i, half);
      const Floats s = V::load(sin, i, half);
      V::store(out, i, half, a * c - b * s);
      V::store(out + half, i, half, b * c + a * s);
    }
  }

  static float exp_sum(const float* x, std::size_t count, float shift, float scale, float* out) {
    return V::sum(count, [&](std::size_t i, Floats sum) {
      const Floats y = V::exp((V::load(x, i, count, kMinusInfinity) - shift) * scale);
      if (out != nullptr) V::store(out, i, count, y);
      return sum + y;
    });
  }

  static float max(const float* x, std::size_t count) {
    Floats peaks = V::splat(kMinusInfinity);
    for (std::size_t i = 0; i < count; i += 2 * V::kWidth) {
      peaks = V::max(peaks, V::max(V::load(x, i, count, kMinusInfinity),
                                   V::load(x, i + V::kWidth, count, kMinusInfinity)));
    }
    return V::max_lanes(peaks);
  }

  static bool in_range(const float* x, std::size_t count) {
    Floats faults{};
    for (std::size_t i = 0; i < count; i += V::kWidth) {
      // Doubling overflows whatever is near the limit, and zero times an infinity is a NaN.
      const Floats twice = V::load(x, i, count) * 2.0F;
      faults += twice * 0.0F;
    }
    return V::sum_lanes(faults) == 0;
  }

  static float dot(const float* x, const float* y, std::size_t count) {
    return V::sum(count, [&](std::size_t i, Floats sum) {
      return Isa::fma(V::load(x, i, count), V::load(y, i, count), sum);
    });
  }

  static void combine(Combination how, float* x, const float* y, float factor, std::size_t count) {
    const auto each = [=](auto function) {
      for (std::size_t i = 0; i < count; i += V::kWidth) {
        V::store(x, i, count, function(V::load(x, i, count), V::load(y, i, count) * factor));
      }
    };
    switch (how) {
      case Combination::kCopy:
        return each([](Floats, Floats b) { return b; });
      case Combination::kAdd:
        return each([](Floats a, Floats b) { return a + b; });
      case Combination::kMultiply:
        return each([](Floats a, Floats b) { return a * b; });
      case Combination::kSigmoidGate:
        return each([](Floats a, Floats b) { return V::gate(a, b); });
      case Combination::kSiluGate:
        return each([](Floats a, Floats b) { return a * V::gate(b, b); });
    }
  }
};

}  // namespace kvfork::kernels
