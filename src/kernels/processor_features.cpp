#include "kernels/processor_features.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace kvfork::kernels {
namespace {

#ifdef __x86_64__
// An old kernel, a sandbox or a signal stack too small for the registers refuses them.
bool may_use_tiles() {
#ifdef __linux__
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

struct ExtendedLeaf {
  explicit ExtendedLeaf(unsigned number) { __get_cpuid_count(7, number, &eax, &ebx, &ecx, &edx); }

  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};
#elif defined(__aarch64__) && defined(__APPLE__)
bool has_feature(const char* name) {
  int value = 0;
  std::size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
}
#endif

}  // namespace

ProcessorFeatures processor_features([[maybe_unused]] bool wants_amx) {
  ProcessorFeatures has;
#ifdef __x86_64__
  __builtin_cpu_init();
  has.is_intel = __builtin_cpu_is("intel");
  // These also ask whether the operating system saves the wide registers. Every processor with
  // AVX2 and FMA has F16C.
  has.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  has.avx512 = has.avx2 && __builtin_cpu_supports("avx512f") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl");
  has.avx512_vnni = has.avx512 && __builtin_cpu_supports("avx512vnni");
  has.avx512_bf16 = has.avx512_vnni && __builtin_cpu_supports("avx512bf16");
  // Clang 14 has no names for these.
  constexpr unsigned kAvxVnni = 1 << 4;
  constexpr unsigned kAmx = 1 << 22 | 1 << 24 | 1 << 25;  // BF16, TILE and INT8.
  has.avx_vnni = has.avx2 && (ExtendedLeaf(1).eax & kAvxVnni) != 0;
  has.amx = wants_amx && has.avx512_bf16 && (ExtendedLeaf(0).edx & kAmx) == kAmx && may_use_tiles();
#elif defined(__aarch64__) && defined(__APPLE__)
  has.neon_dot = has_feature("hw.optional.arm.FEAT_DotProd");
  has.neon_bf16 = has.neon_dot && has_feature("hw.optional.arm.FEAT_BF16");
  has.neon_i8mm = has_feature("hw.optional.arm.FEAT_I8MM");
#elif defined(__aarch64__)
  has.neon_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  has.neon_bf16 = has.neon_dot && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
  has.neon_i8mm = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
  return has;
}

}  // namespace kvfork::kernels
