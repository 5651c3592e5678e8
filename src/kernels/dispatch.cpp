#include "kernels/dispatch.h"

#include <cstdlib>
#include <string>

#include "base/text.h"
#include "kernels/isa/tables.h"
#include "kvfork/error.h"

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace kvfork::kernels {
namespace {

#if defined(__aarch64__) && defined(__APPLE__)
bool has_feature(const char* name) {
  int value = 0;
  std::size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
}
bool has_dot_product() { return has_feature("hw.optional.arm.FEAT_DotProd"); }
bool has_bfloat16() { return has_feature("hw.optional.arm.FEAT_BF16"); }
#elif defined(__aarch64__)
bool has_dot_product() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
bool has_bfloat16() { return (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0; }
#endif

}  // namespace

std::vector<const Kernels*> supported() {
  std::vector<const Kernels*> paths;
#ifdef __x86_64__
  // These also ask whether the operating system saves the wide registers. Every processor with
  // AVX2 and FMA has F16C.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  if (vnni && __builtin_cpu_supports("avx512bf16")) paths.push_back(&kAvx512Bf16Kernels);
  if (vnni) paths.push_back(&kAvx512VnniKernels);
  if (avx512) paths.push_back(&kAvx512Kernels);
  if (avx2) paths.push_back(&kAvx2Kernels);
#elif defined(__aarch64__)
  if (has_dot_product() && has_bfloat16()) paths.push_back(&kNeonBf16Kernels);
  if (has_dot_product()) paths.push_back(&kNeonDotKernels);
  paths.push_back(&kNeonKernels);
#endif
  paths.push_back(&kScalarKernels);
  return paths;
}

const Kernels& named(std::string_view name) {
  std::string choices;
  for (const Kernels* path : supported()) {
    if (name == path->name) return *path;
    choices += concat(choices.empty() ? "" : ", ", path->name);
  }
  throw InputError(concat("KVFORK_ISA is \"", name, "\", which is not a code path that this ",
                          "processor can run. Unset it, or choose one of: ", choices, "."));
}

const Kernels& selected() {
  const char* forced = std::getenv("KVFORK_ISA");
  return forced != nullptr && *forced != '\0' ? named(forced) : *supported().front();
}

}  // namespace kvfork::kernels
