#include "instructions.h"

#include <cstdint>

#include "kernels/processor_features.h"

// In a round, `body` runs with \i as each of `chains`. A call preserves none of the registers that
// are used, and the functions do nothing else, so no clobbers are listed.
#define KVFORK_SPIN(before, chains, body, after)                                              \
  [](std::size_t rounds) {                                                                    \
    asm volatile(before "\n1:\n.irp i," chains "\n" body "\n.endr\n" KVFORK_REPEAT "\n" after \
                 : "+r"(rounds)                                                               \
                 : "r"(&kTileConfig)                                                          \
                 : "cc", "memory");                                                           \
  }

namespace kvfork::bench {
namespace {

// Six registers of 16 rows of 64 bytes.
constexpr struct alignas(64) {
  std::uint8_t palette[16] = {1};
  std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64};
  std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16};
} kTileConfig;

}  // namespace

std::vector<Instruction> instructions() {
  const kernels::ProcessorFeatures has = kernels::processor_features();
  std::vector<Instruction> found;
  const auto add = [&](bool is_there, const Instruction& instruction) {
    if (is_there) found.push_back(instruction);
  };
#ifdef __x86_64__
#define KVFORK_REPEAT "dec %0\njnz 1b"
#define KVFORK_TWELVE "0,1,2,3,4,5,6,7,8,9,10,11"
#define KVFORK_AVX(body) KVFORK_SPIN("vzeroall", KVFORK_TWELVE, body, "vzeroupper")
// Twelve chains leave Zen 5's vdpbf16ps, which takes six cycles on two ports, 6% short.
#define KVFORK_MORE "16,17,18,19,20,21,22,23,24,25,26,27"
#define KVFORK_AVX512(body)                                                        \
  KVFORK_SPIN("vzeroall\n.irp i," KVFORK_MORE "\nvmovaps %%zmm0, %%zmm\\i\n.endr", \
              KVFORK_TWELVE "," KVFORK_MORE, body, "vzeroupper")
#define KVFORK_AMX(body) KVFORK_SPIN("ldtilecfg (%1)", "0,1,2,3", body, "tilerelease")
  add(true, {"mulps", "float32", 12 * 4,
             KVFORK_SPIN(
                 ".irp i," KVFORK_TWELVE ",12\nxorps %%xmm\\i, %%xmm\\i\n.endr", KVFORK_TWELVE,
                 "movaps %%xmm12, %%xmm13\nmulps %%xmm12, %%xmm13\naddps %%xmm13, %%xmm\\i", "")});
  add(has.avx2,
      {"vfmadd256", "float32", 12 * 8, KVFORK_AVX("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\i")});
  add(has.avx512,
      {"vfmadd512", "float32", 24 * 16, KVFORK_AVX512("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\i")});
  add(has.avx512_bf16,
      {"vdpbf16ps", "bfloat16", 24 * 32, KVFORK_AVX512("vdpbf16ps %%zmm14, %%zmm15, %%zmm\\i")});
  add(has.amx, {"tdpbf16ps", "bfloat16", 4 * 16 * 16 * 32,
                KVFORK_AMX("tdpbf16ps %%tmm4, %%tmm5, %%tmm\\i")});
  // Exact sums of full bytes take these three. What the signs cost is left out.
  add(has.avx2,
      {"vpmaddubsw256", "int8", 12 * 32,
       KVFORK_AVX("vpmaddubsw %%ymm14, %%ymm15, %%ymm13\nvpmaddwd %%ymm12, %%ymm13, %%ymm13\n"
                  "vpaddd %%ymm13, %%ymm\\i, %%ymm\\i")});
  add(has.avx512,
      {"vpmaddubsw512", "int8", 24 * 64,
       KVFORK_AVX512("vpmaddubsw %%zmm14, %%zmm15, %%zmm13\nvpmaddwd %%zmm12, %%zmm13, %%zmm13\n"
                     "vpaddd %%zmm13, %%zmm\\i, %%zmm\\i")});
  // Weights of up to six bits can be summed for a while in 16-bit lanes.
  add(has.avx2,
      {"vpaddw256", "narrow", 12 * 32,
       KVFORK_AVX("vpmaddubsw %%ymm14, %%ymm15, %%ymm13\nvpaddw %%ymm13, %%ymm\\i, %%ymm\\i")});
  add(has.avx512,
      {"vpaddw512", "narrow", 24 * 64,
       KVFORK_AVX512("vpmaddubsw %%zmm14, %%zmm15, %%zmm13\nvpaddw %%zmm13, %%zmm\\i, %%zmm\\i")});
  add(has.avx_vnni,
      {"vpdpbusd256", "int8", 12 * 32, KVFORK_AVX("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\i")});
  add(has.avx512_vnni,
      {"vpdpbusd512", "int8", 24 * 64, KVFORK_AVX512("vpdpbusd %%zmm14, %%zmm15, %%zmm\\i")});
  add(has.amx,
      {"tdpbssd", "int8", 4 * 16 * 16 * 64, KVFORK_AMX("tdpbssd %%tmm4, %%tmm5, %%tmm\\i")});
#elif defined(__aarch64__)
#define KVFORK_REPEAT "subs %0, %0, 1\nb.ne 1b"
#define KVFORK_CHAINS "2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29"
#define KVFORK_NEON(body)                                                                   \
  KVFORK_SPIN(".arch armv8.6-a\n.irp i,0,1," KVFORK_CHAINS "\nmovi v\\i\\().16b, 0\n.endr", \
              KVFORK_CHAINS, body, "")
  add(true, {"fmla", "float32", 20 * 4, KVFORK_NEON("fmla v\\i\\().4s, v0.4s, v1.4s")});
  add(has.neon_bf16, {"bfdot", "bfloat16", 20 * 8, KVFORK_NEON("bfdot v\\i\\().4s, v0.8h, v1.8h")});
  add(has.neon_bf16,
      {"bfmmla", "bfloat16", 20 * 16, KVFORK_NEON("bfmmla v\\i\\().4s, v0.8h, v1.8h")});
  add(true, {"smlal", "int8", 20 * 8, KVFORK_NEON("smlal v\\i\\().8h, v0.8b, v1.8b")});
  add(has.neon_dot, {"sdot", "int8", 20 * 16, KVFORK_NEON("sdot v\\i\\().4s, v0.16b, v1.16b")});
  add(has.neon_i8mm, {"smmla", "int8", 20 * 32, KVFORK_NEON("smmla v\\i\\().4s, v0.16b, v1.16b")});
#endif
  return found;
}

}  // namespace kvfork::bench
