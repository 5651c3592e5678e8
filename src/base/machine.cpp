#include "base/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace kvfork {
namespace {

namespace fs = std::filesystem;

// The first `count` numbers of a file, or none. Limits that are off read "max" or -1.
std::vector<std::size_t> positive_numbers(const fs::path& file, std::size_t count) {
  std::ifstream in(file);
  std::vector<std::size_t> numbers;
  for (long long number = 0; numbers.size() < count && in >> number && number > 0;) {
    numbers.push_back(number);
  }
  return numbers.size() == count ? numbers : std::vector<std::size_t>();
}

// The bytes on a line such as "MemAvailable: 123 kB".
std::optional<std::size_t> labelled_bytes(const fs::path& file, const std::string& label) {
  std::ifstream in(file);
  for (std::string word; in >> word;) {
    if (std::size_t kilobytes = 0; word == label && in >> kilobytes) return kilobytes * 1024;
  }
  return std::nullopt;
}

// The folders of the process's control groups and their ancestors, each of which may set a limit.
// Lines read "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1.
std::vector<fs::path> control_groups() {
  std::vector<fs::path> folders;
  std::ifstream in("/proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    folders.push_back(fs::path("/sys/fs/cgroup") / controllers);
    for (const fs::path& part : fs::path(path).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

std::size_t cores_by_affinity() {
#ifdef __linux__
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::thread::hardware_concurrency();
}

}  // namespace

std::size_t usable_cores() {
  std::size_t cores = cores_by_affinity();
  for (const fs::path& group : control_groups()) {
    if (const auto limit = positive_numbers(group / "cpu.max", 2); !limit.empty()) {
      cores = std::min(cores, limit[0] / limit[1]);
    }
    const auto quota = positive_numbers(group / "cpu.cfs_quota_us", 1);
    const auto period = positive_numbers(group / "cpu.cfs_period_us", 1);
    if (!quota.empty() && !period.empty()) cores = std::min(cores, quota[0] / period[0]);
  }
  return std::max<std::size_t>(cores, 1);
}

std::size_t memory_limit() {
  std::size_t bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : control_groups()) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      for (const std::size_t limit : positive_numbers(group / name, 1)) {
        bytes = std::min(bytes, limit);
      }
    }
  }
  return bytes;
}

std::size_t available_memory() {
  const std::size_t limit = memory_limit();
  const std::size_t own = labelled_bytes("/proc/self/status", "VmRSS:").value_or(0);
  return std::min(limit - std::min(own, limit),
                  labelled_bytes("/proc/meminfo", "MemAvailable:").value_or(limit));
}

}  // namespace kvfork
