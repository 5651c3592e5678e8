// The AMX path's own source, on software registers and vectors of sixteen lanes.
#include <cstdlib>

#include "base/processor.h"
#include "kernels/generic/table.h"

namespace kvfork::kernels {
namespace {

using Floats = float __attribute__((vector_size(64)));
using Words = std::uint32_t __attribute__((vector_size(64)));
using Integers = std::int32_t __attribute__((vector_size(64)));

Floats fused(Floats a, Floats b, Floats c) {
  for (std::size_t lane = 0; lane < kLanes; ++lane)
    c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
}

// It stops the program wherever the processor would fault.
class TileRegisters {
 public:
  static void configure(const UnitConfig& config) {
    require(config.palette == 1);
    for (std::size_t i = 0; i < 16; ++i) {
      require(config.rows[i] <= kLanes && config.row_bytes[i] <= sizeof(Line));
      require((config.rows[i] > 0) == (i < 8) && (config.row_bytes[i] > 0) == (i < 8));
    }
    shapes = config;
    __builtin_memset(static_cast<void*>(registers), 0xFF, sizeof registers);  // Nothing survives.
  }

  template <std::size_t kTo>
  static void zero() {
    for (Words& row : registers[kTo]) row = Words{};
  }
  template <std::size_t kTo>
  static void load(const void* from) {
    zero<kTo>();
    for (std::size_t row = 0; row < shapes.rows[kTo]; ++row) {
      __builtin_memcpy(&registers[kTo][row],
                       static_cast<const std::byte*>(from) + row * sizeof(Line),
                       shapes.row_bytes[kTo]);
    }
  }
  template <std::size_t kTo>
  static void load_once(const void* from) {
    load<kTo>(from);
  }
  template <std::size_t kFrom>
  static void store(void* to) {
    __builtin_memcpy(to, registers[kFrom], shapes.rows[kFrom] * sizeof(Line));
  }

  template <std::size_t kSums, std::size_t kOperand, std::size_t kWeights>
  static void dot_pairs() {
    const FloatMode mode;  // The instruction's own, whatever the thread's.
    multiply(kSums, kOperand, kWeights, &add_pairs);
  }
  template <std::size_t kSums, std::size_t kOperand, std::size_t kWeights>
  static void dot_quads() {
    multiply(kSums, kOperand, kWeights, &add_quads);
  }

 private:
  using AddRow = void (*)(Words& sums, const Words& x, const Words* weights);

  static void require(bool holds) {
    if (!holds) std::abort();
  }

  [[gnu::noinline]] static void multiply(std::size_t sums, std::size_t operand, std::size_t weights,
                                         AddRow add) {
    require(sums != operand && operand != weights && weights != sums);
    require(shapes.rows[sums] == shapes.rows[operand]);
    require(shapes.row_bytes[operand] == 4 * shapes.rows[weights]);
    require(shapes.row_bytes[sums] == sizeof(Line) && shapes.row_bytes[weights] == sizeof(Line));
    for (std::size_t row = 0; row < shapes.rows[sums]; ++row) {
      add(registers[sums][row], registers[operand][row], registers[weights]);
    }
  }

  // TDPBF16PS: the even and the odd depths each make a chain from zero. Their sum is added last.
  static void add_pairs(Words& sums, const Words& x, const Words* weights) {
    const auto floats = [](Words bits) { return __builtin_bit_cast(Floats, bits); };
    Floats even{};
    Floats odd{};
    for (std::size_t step = 0; step < kLanes; ++step) {
      const Words pair = x[step] + Words{};
      even = fused(floats(pair << 16), floats(weights[step] << 16), even);
      odd = fused(floats(pair & 0xFFFF0000U), floats(weights[step] & 0xFFFF0000U), odd);
    }
    sums = __builtin_bit_cast(Words, floats(sums) + (even + odd));
  }

  // TDPBSSD
  static void add_quads(Words& sums, const Words& x, const Words* weights) {
    for (std::size_t step = 0; step < kLanes; ++step) {
      for (int shift = 0; shift < 32; shift += 8) {
        const Integers w = __builtin_bit_cast(Integers, weights[step] << shift) >> 24;
        sums += __builtin_bit_cast(Words, w * (static_cast<std::int32_t>(x[step] << shift) >> 24));
      }
    }
  }

  static inline thread_local UnitConfig shapes;
  static inline thread_local Words registers[8][kLanes];
};

struct AmxStandIn {
  using Floats = kernels::Floats;
  using Words = kernels::Words;
  using Halves = std::uint16_t __attribute__((vector_size(32)));
  using Unit = TileRegisters;
  static constexpr std::size_t kPrefetchBytes = 8192;
  static constexpr std::uint8_t kInt8WeightOffset = 0;
  static constexpr bool kSplitsSigns = false;
  static constexpr bool kHasUnsignedWeights = true;

  static Words look_up(const std::uint8_t* table, Words codes) {
    std::uint8_t bytes[sizeof codes];
    __builtin_memcpy(bytes, &codes, sizeof codes);
    for (std::uint8_t& byte : bytes) byte = table[byte];
    return __builtin_bit_cast(Words, bytes);
  }
  static Floats load_float16(const std::byte* from) {
    std::uint16_t halves[kLanes];
    __builtin_memcpy(halves, from, sizeof halves);
    Floats x;
    for (std::size_t lane = 0; lane < kLanes; ++lane) x[lane] = from_float16(halves[lane]);
    return x;
  }
  // VPDPBUSD
  static Floats dot_quads(Floats x, Floats w, Floats sum) {
    auto total = __builtin_bit_cast(Integers, sum);
    for (int shift = 0; shift < 32; shift += 8) {
      total += (__builtin_bit_cast(Integers, __builtin_bit_cast(Words, x) << shift) >> 24) *
               __builtin_bit_cast(Integers, __builtin_bit_cast(Words, w) << shift >> 24);
    }
    return __builtin_bit_cast(Floats, total);
  }

  static Floats fma(Floats a, Floats b, Floats c) { return fused(a, b, c); }
  static Floats broadcast(const float* x) { return *x - Floats{}; }
  static void store_low_bytes(std::byte* to, Words x) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<std::byte>(x[lane]);
  }

  // VCVTNE2PS2BF16
  static Floats to_pairs(Floats first, Floats second) {
    std::uint16_t halves[2 * kLanes];
    for (std::size_t i = 0; i < 2 * kLanes; ++i) {
      const auto bits =
          __builtin_bit_cast(std::uint32_t, i < kLanes ? first[i] : second[i - kLanes]);
      const std::uint32_t size = bits & 0x7FFFFFFFU;
      halves[i] = (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
      if (size < 0x00800000U) halves[i] = bits >> 16 & 0x8000U;
      if (size > 0x7F800000U) halves[i] = bits >> 16 | 0x40U;
    }
    return __builtin_bit_cast(Floats, halves);
  }
};

}  // namespace

extern constinit const FloatKernels kStandInBf16Kernels = make_bfloat16_kernels<AmxStandIn>("amx");
extern constinit const Int8Kernels kStandInInt8Kernels = make_int8_kernels<AmxStandIn>();

}  // namespace kvfork::kernels
