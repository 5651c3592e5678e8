#pragma once

#include "kernels/isa/avx512.h"

namespace kvfork::kernels {

template <typename Path>
struct Avx512VnniBase : Avx512Base<Path> {  // NOLINT(bugprone-crtp-constructor-accessibility)
  using Floats = typename Avx512Base<Path>::Floats;
  static constexpr std::size_t kMaxInt8Rows = 12;
  static constexpr std::uint8_t kInt8WeightOffset = 128;

  static Floats dot_quads(Floats x, Floats w, Floats sum) {
    // In assembly, because GCC 12 copies every accumulator around the intrinsic.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    return sum;
  }
};

}  // namespace kvfork::kernels
