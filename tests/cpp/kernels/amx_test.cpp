// What only the processor's own tile registers can show. Elsewhere, these are skipped.
#include <gtest/gtest.h>

#if defined(__x86_64__) && defined(__linux__)
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdlib>

#include "kernels/fixtures.h"

namespace kvfork::kernels {
namespace {

class Amx : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::string(supported().front()->name) != "amx") GTEST_SKIP() << "AMX is not in use.";
  }

  // A row of twos by a panel of ones.
  static bool multiplies() {
    const FloatKernels& kernels = named("amx").bfloat16;
    const std::vector<float> row(kOperandDepthStep, 2);
    const std::vector<std::uint16_t> ones(kOperandDepthStep * kLanes, to_bfloat16(1));
    Line operand;
    Line sums;
    kernels.pack_row(row.data(), row.size(), &operand, 1);
    kernels.multiply({.operand = &operand,
                      .rows = 1,
                      .tile_rows = 1,
                      .depth = row.size(),
                      .weights = reinterpret_cast<const std::byte*>(ones.data()),
                      .panels = 1,
                      .sums = &sums},
                     Element::kBFloat16);
    return std::ranges::count(sums.lanes, 2.0F * kOperandDepthStep) == kLanes;
  }

  // As a container's filter of system calls may.
  static bool withhold_the_registers() {
    sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_arch_prctl, 0, 1),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog program = {std::size(filter), filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
  }
};

TEST_F(Amx, WorksInAForkedChild) {
  ASSERT_TRUE(multiplies());
  EXPECT_EXIT(std::_Exit(multiplies() ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

TEST_F(Amx, WorksAfterAnotherLibraryHasChangedOrReleasedTheRegisters) {
  ASSERT_TRUE(multiplies());
  alignas(64) std::uint8_t config[64] = {1};
  config[16] = 4;  // One register, of three rows of four bytes.
  config[48] = 3;
  asm volatile("ldtilecfg %0" : : "m"(config));
  EXPECT_TRUE(multiplies());
  asm volatile("tilerelease");
  EXPECT_TRUE(multiplies());
}

TEST_F(Amx, IsLeftOutWhereTheSystemWithholdsIt) {
  const auto falls_back = [] {
    return withhold_the_registers() &&
           std::string(paths_for(processor_features()).front().name) == "avx512vnni";
  };
  EXPECT_EXIT(std::_Exit(falls_back() ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace kvfork::kernels
#endif
