#include <immintrin.h>

#include "kernels/generic/table.h"
#include "kernels/isa/tables.h"

namespace kvfork::kernels {
namespace {

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Words = std::uint32_t __attribute__((vector_size(32)));
  static constexpr std::size_t kMaxRows = 6;
  static constexpr std::size_t kAccumulators = 12;
  static constexpr bool kMultipliesPairs = false;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Floats broadcast(const float* x) { return _mm256_set1_ps(*x); }
  static Floats load_float16(const std::byte* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>("avx2");

}  // namespace kvfork::kernels
