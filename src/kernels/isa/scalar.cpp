// The path for any processor: no intrinsics, and no fused multiply-add.
#include "kernels/generic/table.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Scalar {
  using Floats = float __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  using Halves = std::uint16_t __attribute__((vector_size(8)));
  static constexpr std::size_t kMaxRows = 2;
  static constexpr std::size_t kAccumulators = 8;
  static constexpr std::size_t kPrefetchBytes = 8192;

  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats broadcast(const float* x) { return Floats{*x, *x, *x, *x}; }
  static Floats load_float16(const std::byte* from) {
    std::uint16_t x[4];
    __builtin_memcpy(x, from, sizeof x);
    return Floats{from_float16(x[0]), from_float16(x[1]), from_float16(x[2]), from_float16(x[3])};
  }

  static constexpr std::size_t kMaxInt8Rows = 2;
  static constexpr std::uint8_t kInt8WeightOffset = 0;
  static constexpr bool kSplitsSigns = false;
  static constexpr bool kHasUnsignedWeights = false;

  static Words look_up(const std::uint8_t* table, Words codes) {
    std::uint8_t bytes[sizeof codes];
    __builtin_memcpy(bytes, &codes, sizeof codes);
    for (std::uint8_t& byte : bytes) byte = table[byte];
    return __builtin_bit_cast(Words, bytes);
  }

  static Floats dot_quads(Floats x, Floats w, Floats sum) {
    using Integers = std::int32_t __attribute__((vector_size(16)));
    const auto byte = [](Floats quads, int which) {
      return __builtin_bit_cast(Integers, __builtin_bit_cast(Words, quads) << (24 - 8 * which)) >>
             24;
    };
    auto total = __builtin_bit_cast(Integers, sum);
    for (int which = 0; which < 4; ++which) total += byte(x, which) * byte(w, which);
    return __builtin_bit_cast(Floats, total);
  }
  static void store_low_bytes(std::byte* to, Words x) {
    for (int lane = 0; lane < 4; ++lane) to[lane] = static_cast<std::byte>(x[lane]);
  }
};

}  // namespace

constinit const Kernels kScalarKernels = make_kernels<Scalar>("scalar", "scalar");

}  // namespace kvfork::kernels
