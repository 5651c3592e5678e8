#include "kernels/generic/table.h"
#include "kernels/isa/avx512_vnni.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

// In assembly, because GCC 12's intrinsics do not say what memory they touch.
struct TileRegisters {
  // Another library may have configured this thread's registers since the last call, so they are
  // asked. That takes a tenth as long as loading them.
  static void configure(const UnitConfig& wanted) {
    UnitConfig current;
    asm volatile("sttilecfg %0" : "=m"(current));
    if (_mm512_cmpneq_epi32_mask(_mm512_load_si512(&current), _mm512_load_si512(&wanted)) != 0) {
      asm volatile("ldtilecfg %0" : : "m"(wanted));
    }
  }

  template <std::size_t kTo>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTo));
  }
  template <std::size_t kTo>
  static void load(const void* from) {
    asm volatile("tileloadd (%0,%1), %%tmm%c2"
                 :
                 : "r"(from), "r"(sizeof(Line)), "i"(kTo)
                 : "memory");
  }
  template <std::size_t kTo>
  static void load_once(const void* from) {
    asm volatile("tileloaddt1 (%0,%1), %%tmm%c2"
                 :
                 : "r"(from), "r"(sizeof(Line)), "i"(kTo)
                 : "memory");
  }
  template <std::size_t kFrom>
  static void store(void* to) {
    asm volatile("tilestored %%tmm%c2, (%0,%1)"
                 :
                 : "r"(to), "r"(sizeof(Line)), "i"(kFrom)
                 : "memory");
  }
  template <std::size_t kSums, std::size_t kOperand, std::size_t kWeights>
  static void dot_pairs() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0"
                 :
                 : "i"(kSums), "i"(kOperand), "i"(kWeights));
  }
  template <std::size_t kSums, std::size_t kOperand, std::size_t kWeights>
  static void dot_quads() {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0"
                 :
                 : "i"(kSums), "i"(kOperand), "i"(kWeights));
  }
};

// A lone row of quantised weights takes the vector dot product.
struct Amx : Avx512VnniBase<Amx> {
  using Unit = TileRegisters;
  static constexpr std::uint8_t kInt8WeightOffset = 0;

  static Floats to_pairs(Floats first, Floats second) {
    return __builtin_bit_cast(Floats, _mm512_cvtne2ps_pbh(second, first));
  }
};

}  // namespace

constinit const FloatKernels kAmxBf16Kernels = make_bfloat16_kernels<Amx>("amx");
constinit const Int8Kernels kAmxInt8Kernels = make_int8_kernels<Amx>();

}  // namespace kvfork::kernels
