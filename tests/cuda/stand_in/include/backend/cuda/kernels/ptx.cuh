// Shadows the backend's header of inline PTX, instruction for instruction.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "stand_in/thread.h"

namespace kvfork::cuda::ptx {

using stand_in::commit_copies;
using stand_in::copy_async;
using stand_in::shared_memory;

template <int kPending>
void wait_for_copies() {
  stand_in::wait_for_copies(kPending);
}

inline void load_matrices(std::uint32_t (&out)[4], const void* shared_row,
                          stand_in::Site site = stand_in::Site::current()) {
  stand_in::load_matrices(out, shared_row, false, site);
}

inline void load_matrices_transposed(std::uint32_t (&out)[4], const void* shared_row,
                                     stand_in::Site site = stand_in::Site::current()) {
  stand_in::load_matrices(out, shared_row, true, site);
}

inline void multiply_add(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                         std::uint32_t b1, stand_in::Site site = stand_in::Site::current()) {
  stand_in::multiply_add(c, a, b0, b1, site);
}

inline float widen_float16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float magnitude = fraction == 0 ? INFINITY : NAN;
  if (exponent == 0) {
    magnitude = std::ldexp(static_cast<float>(fraction), -24);
  } else if (exponent < 31) {
    magnitude = std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
  }
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

}  // namespace kvfork::cuda::ptx
