#include "base/machine.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "base/text.h"
#include "support/temp_folder.h"

namespace kvfork::testing {
namespace {

constexpr std::size_t kMebibyte = 1 << 20;

// A /proc and a /sys of the test's own.
class Container : public ::testing::Test {
 protected:
  Container() { put("proc/self/status", "Name:\tkvfork\nVmRSS:\t   10240 kB\n"); }

  void put(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories((folder / file).parent_path());
    write_file(folder / file, text);
  }
  void set(const std::string& file, const std::string& text) const {
    put("sys/fs/cgroup/" + file, text + "\n");
  }
  static std::string mebibytes(std::size_t count) { return std::to_string(count * kMebibyte); }

  TempFolder folder;
  const char* root = folder.path().c_str();
  const std::size_t all_cores = usable_cores(root);
  const std::size_t all_memory = memory_limit(root);
};

TEST_F(Container, TheTightestQuotaOfNestedGroupsCounts) {
  if (all_cores < 2) GTEST_SKIP() << "One core is the least anyway.";
  put("proc/self/cgroup", "0::/pods/one/task\n");
  set("pods/one/task/cpu.max", "max 100000");
  set("pods/other/cpu.max", "100000 100000");
  EXPECT_EQ(usable_cores(root), all_cores);
  set("pods/one/cpu.max", "100000 50000");
  EXPECT_EQ(usable_cores(root), 2U);
  set("pods/cpu.max", "190000 100000");
  EXPECT_EQ(usable_cores(root), 1U);
  set("cpu.max", "10000 100000");
  EXPECT_EQ(usable_cores(root), 1U);
}

TEST_F(Container, AFractionOfAQuotaRunsAThreadButIsNotWorthOne) {
  if (all_cores < 2) GTEST_SKIP() << "One core is the least anyway.";
  put("proc/self/cgroup", "0::/\n");
  set("cpu.max", "150000 100000");
  EXPECT_EQ(usable_cores(root), 1U);
  EXPECT_EQ(usable_processors(root), 2U);
}

class Topology : public Container {
 protected:
  void describe(std::size_t processor, const std::string& file, const std::string& text) const {
    put(concat("sys/devices/system/cpu/cpu", processor, "/", file), text + "\n");
  }
  // The first `pairs` cores have two hyperthreads each.
  void pair_up(std::size_t pairs) const {
    for (std::size_t i = 0; i < 2 * pairs; ++i) {
      describe(i, "topology/thread_siblings_list", concat(i / 2 * 2, "-", i / 2 * 2 + 1));
    }
  }
  std::size_t cores(std::size_t first, std::size_t end) const {
    std::vector<std::size_t> processors(end - first);
    std::iota(processors.begin(), processors.end(), first);
    return count_cores(processors, root);
  }
};

TEST_F(Topology, HyperthreadsCountAsTheirCore) {
  EXPECT_EQ(cores(0, 8), 8U) << "with nothing to go by";
  pair_up(4);
  EXPECT_EQ(cores(0, 8), 4U);
  EXPECT_EQ(cores(1, 3), 2U);
}

TEST_F(Topology, EfficiencyCoresCountOnlyAsTheMajority) {
  pair_up(4);
  put("sys/devices/cpu_atom/cpus", "8-10,11,12-15\n");
  EXPECT_EQ(cores(0, 12), 4U);
  EXPECT_EQ(cores(0, 16), 12U);
  EXPECT_EQ(cores(11, 13), 2U);
}

TEST_F(Topology, ArmsLittleCoresAreToldByTheirCapacity) {
  for (std::size_t i = 0; i < 8; ++i)
    describe(i, "cpu_capacity", i < 4 ? "380" : i < 7 ? "870" : "1024");
  EXPECT_EQ(cores(0, 8), 4U);
}

TEST_F(Container, Version1FindsAControllerInAnyListAndAtTheTop) {
  put("proc/self/cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/docker/id\n3:memory:/docker/id\n0::/\n");
  set("cpu/cpu.cfs_quota_us", "-1");
  set("cpu/cpu.cfs_period_us", "100000");
  set("memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(usable_cores(root), all_cores);
  EXPECT_EQ(memory_limit(root), all_memory);

  set("cpu/cpu.cfs_quota_us", "100000");
  set("memory/docker/memory.limit_in_bytes", mebibytes(100));
  set("memory/docker/memory.stat", "rss 1\ntotal_rss_huge 2\ntotal_rss " + mebibytes(30));
  EXPECT_EQ(usable_cores(root), 1U);
  EXPECT_EQ(memory_limit(root), 100 * kMebibyte);
  EXPECT_EQ(available_memory(root), 70 * kMebibyte);
}

TEST_F(Container, FreeMemoryIsTheLeastThatAnyLevelHasLeft) {
  put("proc/self/cgroup", "0::/pod/task\n");
  set("memory.max", "max");
  set("pod/memory.max", mebibytes(200));
  set("pod/task/memory.max", mebibytes(100));
  EXPECT_EQ(memory_limit(root), 100 * kMebibyte);
  EXPECT_EQ(available_memory(root), 90 * kMebibyte);

  set("pod/memory.stat", "file " + mebibytes(40) + "\nanon " + mebibytes(150));
  EXPECT_EQ(available_memory(root), 50 * kMebibyte);
  put("proc/meminfo", "MemFree:  1 kB\nMemAvailable:   20480 kB\n");
  EXPECT_EQ(available_memory(root), 20 * kMebibyte);
  set("pod/memory.stat", "anon " + mebibytes(250));
  EXPECT_EQ(available_memory(root), 0U);
}

TEST_F(Container, FilesThatMakeNoSenseSetNoLimit) {
  put("proc/self/cgroup", "nonsense\n\n0::/task\n1:cpu:\n");
  for (const char* text : {"", "lots", "100000", "100000 0", "99999999999999999999999 1"}) {
    set("task/cpu.max", text);
    EXPECT_EQ(usable_cores(root), all_cores) << text;
  }
  set("task/memory.max", "-1");
  EXPECT_EQ(memory_limit(root), all_memory);
}

}  // namespace
}  // namespace kvfork::testing
