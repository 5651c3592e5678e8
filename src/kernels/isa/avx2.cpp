#include "kernels/isa/avx2.h"

#include "kernels/generic/table.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Avx2 : Avx2Base<Avx2> {
  static constexpr std::size_t kMaxInt8Rows = 3;
  static constexpr std::uint8_t kInt8WeightOffset = 0;
  static constexpr bool kSplitsSigns = true;

  // Magnitudes are at most 127, so no 16-bit pair sum can saturate. An exclusive or stands in for
  // vpsignb, which would compete with the multiplications for their two ports. It is in assembly,
  // because GCC 12 reorders the intrinsics until the sums spill.
  static Floats dot_quads(Floats magnitudes, Floats signs, const Floats* w, Floats sum) {
    Floats products;
    asm volatile(
        "vpxor %4, %3, %1\n"
        "vpmaddubsw %1, %2, %1\n"
        "vpmaddwd %5, %1, %1\n"
        "vpaddd %1, %0, %0"
        : "+x"(sum), "=&x"(products)
        : "x"(magnitudes), "x"(signs), "m"(*w), "x"(_mm256_set1_epi16(1)));
    return sum;
  }

  // In assembly, because GCC 12 reorders the intrinsics until the sums spill.
  static Floats multiply_bytes(Floats w, Floats x) {
    Floats pairs;
    asm volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs) : "x"(w), "x"(x));
    return pairs;
  }
  static Floats add_halves(Floats sum, Floats pairs) {
    asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(pairs));
    return sum;
  }
  static Floats sum_halves(Floats sum, std::int16_t factor) {
    return __builtin_bit_cast(
        Floats, _mm256_madd_epi16(__builtin_bit_cast(__m256i, sum), _mm256_set1_epi16(factor)));
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>("avx2", kFusedFamily);

}  // namespace kvfork::kernels
