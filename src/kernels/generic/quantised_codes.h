// From the spans of a quantised panel (kernels/layout.h) to integers, scales and floats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kernels/generic/simd.h"
#include "kernels/layout.h"
#include "tensor/quantised.h"

namespace kvfork::kernels {

// Of each group of a span, with a lane for each column.
struct SpanScales {
  Line scales[2 * kSpanGroups];
  Line offsets[kSpanGroups];
};

// A format's codes have kCodeBits, and its integers kBits. Where they differ, it has a table.
template <typename Isa, unsigned kCodeBits, unsigned kBits>
class QuantisedCodes {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;

 public:
  static constexpr std::size_t kGroupLines = kCodeBits;
  static constexpr std::size_t kScalesAGroup = kBits == 6 ? 2 : 1;
  static constexpr bool kHasOffsets = kBits <= 5;
  // Products are summed with the unsigned integers less this. Then a signed byte holds any weight
  // and, up to 6 bits, a 16-bit lane holds its share of one scale's products.
  static constexpr int kCentre = kBits == 4 ? 0 : 1 << (kBits - 1);

  explicit QuantisedCodes(const Quantisation& format) : table_(format.table) {}

  // The unsigned integers of one step of a group, for one vector's worth of columns.
  template <std::size_t kStep>
  [[gnu::always_inline]] Words integers(const Line* group, std::size_t part) const {
    const Words codes = [&]<std::size_t... kLine>(std::index_sequence<kLine...>) {
      return (piece<code_piece(kCodeBits, kStep, kLine)>(group[kLine], part) | ...);
    }(std::make_index_sequence<kCodeBits>());
    if constexpr (kCodeBits == kBits) {
      return codes;
    } else {
      return Isa::look_up(table_, codes);
    }
  }

  // Each byte less kCentre.
  static Words centred(Words integers) {
    return kCentre == 0 ? integers : (integers + (128 - kCentre) * kEachByte) ^ 128 * kEachByte;
  }

  // Writes a Line for each step.
  template <bool kCentred>
  void expand(const Line* codes, std::size_t groups, Line* out) const {
    for (; groups > 0; --groups, codes += kGroupLines, out += kGroupSteps) {
      for_steps<kGroupSteps>([&]<std::size_t kStep>() {
#pragma GCC unroll 4
        for (std::size_t part = 0; part < V::kParts; ++part) {
          const Words found = integers<kStep>(codes, part);
          V::store(out[kStep].lanes + part * V::kWidth,
                   V::from_bits(kCentred ? centred(found) : found));
        }
      });
    }
  }

  // The offsets are those of integers that are `centre` less than the unsigned ones.
  [[gnu::always_inline]] static void read_scales(const Quantisation& format, const std::byte* span,
                                                 int centre, SpanScales& out) {
    const Floats shift = V::splat(static_cast<float>(centre - format.zero));
    const bool has_offsets = kHasOffsets && format.has_offsets;
    const std::byte* const halves = span + format.bytes * kLanes;
    const Scaling scaling = format.scaling;
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kLanes; lane += V::kWidth) {
      const auto half = [&](std::size_t i) {
        return Isa::load_float16(halves + (i * kLanes + lane) * 2);
      };
      const auto top_byte = [&](std::size_t i) {
        return V::bits(V::load(span + (i / 4 * kLanes + lane) * 4)) << (24 - i % 4 * 8);
      };
      const auto byte = [&](std::size_t i) { return V::from_top_byte(top_byte(i)); };
      const auto put = [&](auto scale_of, [[maybe_unused]] auto offset_of) {
#pragma GCC unroll 16
        for (std::size_t i = 0; i < kScalesAGroup * kSpanGroups; ++i) {
          const Floats scale = scale_of(i);
          V::store(out.scales[i].lanes + lane, scale);
          if constexpr (kHasOffsets) {
            Floats offset = has_offsets ? offset_of(i) : scale * shift;
            if (kCentre != 0 && has_offsets) offset = Isa::fma(scale, shift, offset);
            V::store(out.offsets[i].lanes + lane, offset);
          }
        }
      };
      if (scaling == Scaling::kMultipliers) {
        const Floats scale = half(0);
        const Floats offset = has_offsets ? -half(1) : Floats{};
        put([&](std::size_t i) { return scale * byte(i); },
            [&](std::size_t i) { return offset * byte(kSpanGroups + i); });
      } else if (scaling == Scaling::kHalves) {
        put(half, [&](std::size_t i) { return half(kSpanGroups + i); });
      } else {
        const auto power = [&](std::size_t i) {
          const Words exponent = top_byte(i) >> 24;
          return exponent == 0 ? Floats{} : V::from_bits((exponent - 1) << 23);
        };
        put(power, power);
      }
    }
  }

  // The file's own weights, as a float32 panel of `groups` groups.
  void widen(const Quantisation& format, const std::byte* span, const Line* codes,
             std::size_t groups, Line* out) const {
    SpanScales scales;
    read_scales(format, span, format.zero, scales);
    Line steps[kSpanGroups * kGroupSteps];
    expand<false>(codes, groups, steps);
    const Floats zero = V::splat(static_cast<float>(format.zero));
    for (std::size_t step = 0; step < groups * kGroupSteps; ++step) {
      for (std::size_t lane = 0; lane < kLanes; lane += V::kWidth) {
        const Words quads = V::bits(V::load(steps[step].lanes + lane));
        const Floats scale =
            V::load(scales.scales[step * kScalesAGroup / kGroupSteps].lanes + lane);
        const Floats offset =
            kHasOffsets ? V::load(scales.offsets[step / kGroupSteps].lanes + lane) : Floats{};
#pragma GCC unroll 4
        for (std::size_t i = 0; i < 4; ++i) {
          const Floats integer = V::from_integers(quads >> 8 * i & 255) - zero;
          V::store(out[4 * step + i].lanes + lane, Isa::fma(scale, integer, offset));
        }
      }
    }
  }

  template <std::size_t kCount>
  [[gnu::always_inline]] static void for_steps(auto visit) {
    [&]<std::size_t... kStep>(std::index_sequence<kStep...>) {
      (visit.template operator()<kStep>(), ...);
    }(std::make_index_sequence<kCount>());
  }

 private:
  static constexpr std::uint32_t kEachByte = 0x01010101;

  template <CodePiece kPiece>
  [[gnu::always_inline]] static Words piece(const Line& line, std::size_t part) {
    if constexpr (kPiece.mask == 0) return Words{};
    return V::bits(V::load(line.lanes + part * V::kWidth)) >> kPiece.shift &
           kPiece.mask * kEachByte;
  }

  const std::uint8_t* table_;
};

// Calls visit<the format's kCodeBits, its kBits>().
[[gnu::always_inline]] inline void with_bits(const Quantisation& format, auto visit) {
  const bool has_table = format.table != nullptr;
  if (format.integer_bits == 4) return visit.template operator()<4, 4>();
  if (format.integer_bits == 6) return visit.template operator()<6, 6>();
  if (format.integer_bits == 5) {
    return has_table ? visit.template operator()<4, 5>() : visit.template operator()<5, 5>();
  }
  return has_table ? visit.template operator()<4, 8>() : visit.template operator()<8, 8>();
}

}  // namespace kvfork::kernels
