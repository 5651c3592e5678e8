#include <gmock/gmock.h>

#include <cstdlib>
#include <string>

#include "kernels/fixtures.h"
#include "kvfork/error.h"

namespace kvfork::kernels {
namespace {

TEST(Dispatch, EveryProcessorHasTheScalarPathAsItsLastResort) {
  EXPECT_STREQ(supported().back()->name, "scalar");
  for (const Kernels* path : supported()) EXPECT_EQ(&named(path->name), path);
}

TEST(Dispatch, AnUnknownPathIsRefusedWithTheChoices) {
  using ::testing::HasSubstr;
  EXPECT_THAT([] { named("avx1024"); }, ::testing::ThrowsMessage<InputError>(::testing::AllOf(
                                            HasSubstr("avx1024"), HasSubstr("scalar"))));
}

// Under emulation, this meets processors that lack the wider paths of their own family.
TEST(Dispatch, ForcingAPathSelectsItOrIsRefusedByName) {
  const char* const outer = std::getenv("KVFORK_ISA");
  const std::string saved = outer != nullptr ? outer : "";
  for (const std::string name : {"scalar", "avx2", "avxvnni", "avx512", "avx512vnni", "avx512bf16",
                                 "amx", "neon", "neondot", "neonbf16"}) {
    setenv("KVFORK_ISA", name.c_str(), 1);
    if (std::ranges::count(supported(), name, &Kernels::name) > 0) {
      EXPECT_EQ(selected().name, name);
    } else {
      EXPECT_THAT([] { selected(); }, ::testing::ThrowsMessage<InputError>(
                                          ::testing::HasSubstr("KVFORK_ISA is \"" + name)));
    }
  }
  setenv("KVFORK_ISA", "", 1);
  EXPECT_EQ(&selected(), supported().front());
  setenv("KVFORK_ISA", saved.c_str(), 1);
}

#ifdef __x86_64__
std::string names_for(const ProcessorFeatures& has) {
  std::string names;
  for (const Kernels& path : paths_for(has))
    names += (names.empty() ? "" : " ") + std::string(path.name);
  return names;
}

TEST(Dispatch, EachKindOfProcessorGetsItsFastestPathFirst) {
  EXPECT_EQ(names_for({.is_intel = true, .avx2 = true, .avx_vnni = true}), "avxvnni avx2 scalar");

  ProcessorFeatures has = {.avx2 = true, .avx512 = true, .avx512_vnni = true, .avx512_bf16 = true};
  EXPECT_EQ(names_for(has), "avx512bf16 avx512vnni avx512 avx2 scalar") << "Zen 4";
  has.is_intel = true;
  EXPECT_EQ(names_for(has), "avx512vnni avx512bf16 avx512 avx2 scalar") << "AMX is withheld";
  has.amx = true;
  EXPECT_EQ(names_for(has), "amx avx512vnni avx512bf16 avx512 avx2 scalar");
}
#endif

}  // namespace
}  // namespace kvfork::kernels
