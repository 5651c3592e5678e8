#include "kernels/dispatch.h"

#include <cstdlib>
#include <iterator>
#include <string>

#include "base/text.h"
#include "kernels/isa/tables.h"
#include "kvfork/error.h"

namespace kvfork::kernels {
namespace {

[[maybe_unused]] Kernels extended(Kernels path, const char* name, const Int8Kernels& int8,
                                  const FloatKernels* bfloat16 = nullptr) {
  path.name = name;
  path.int8 = int8;
  if (bfloat16 != nullptr) path.bfloat16 = *bfloat16;
  return path;
}

std::string_view forced_name() {
  const char* name = std::getenv("KVFORK_ISA");
  return name != nullptr ? name : "";
}

std::list<Kernels>& paths() {
  static std::list<Kernels> found =
      paths_for(processor_features(forced_name().empty() || forced_name() == "amx"));
  return found;
}

}  // namespace

std::list<Kernels> paths_for([[maybe_unused]] const ProcessorFeatures& has) {
  std::list<Kernels> found = {kScalarKernels};
#ifdef __x86_64__
  if (has.avx2) found.push_front(kAvx2Kernels);
  if (has.avx_vnni) found.push_front(extended(kAvx2Kernels, "avxvnni", kAvxVnniKernels));
  if (has.avx512) found.push_front(kAvx512Kernels);
  if (has.avx512_vnni) found.push_front(extended(kAvx512Kernels, "avx512vnni", kAvx512VnniKernels));
  if (has.avx512_bf16) {
    // The bits are the same. On Intel's cores, vdpbf16ps has half the rate of multiply-adds.
    found.insert(std::next(found.begin(), has.is_intel ? 1 : 0), kAvx512Bf16Kernels);
  }
  if (has.amx) found.push_front(extended(kAvx512Kernels, "amx", kAmxInt8Kernels, &kAmxBf16Kernels));
#elif defined(__aarch64__)
  found.push_front(kNeonKernels);
  if (has.neon_dot) found.push_front(extended(kNeonKernels, "neondot", kNeonDotKernels));
  if (has.neon_bf16) {
    found.push_front(extended(kNeonKernels, "neonbf16", kNeonDotKernels, &kNeonBf16Kernels));
  }
#endif
  return found;
}

std::vector<const Kernels*> supported() {
  std::vector<const Kernels*> all;
  for (const Kernels& path : paths()) all.push_back(&path);
  return all;
}

void add_stand_in(const Kernels& path) { paths().insert(std::prev(paths().end()), path); }

const Kernels& named(std::string_view name) {
  std::string choices;
  for (const Kernels* path : supported()) {
    if (name == path->name) return *path;
    choices += concat(choices.empty() ? "" : ", ", path->name);
  }
  throw InputError(concat("KVFORK_ISA is \"", name, "\", which is not a code path that this ",
                          "processor can run. Unset it, or choose one of: ", choices, "."));
}

const Kernels& selected() { return forced_name().empty() ? paths().front() : named(forced_name()); }

}  // namespace kvfork::kernels
