#include "kernels/dispatch.h"

#include <cstdlib>
#include <string>

#include "base/text.h"
#include "kernels/isa/tables.h"
#include "kvfork/error.h"

namespace kvfork::kernels {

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
