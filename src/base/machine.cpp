#include "base/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <fstream>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace kvfork {
namespace {

// Takes what precedes the next of the `separators` from the front of `text`.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view piece = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(piece.size() + 1, text.size()));
  return piece;
}

// Empty if it cannot be read.
std::string contents(const std::string& file) {
  std::ifstream in(file);
  std::string text;
  for (std::array<char, 4096> block; in.read(block.data(), block.size()).gcount() > 0;) {
    text.append(block.data(), in.gcount());
  }
  return text;
}

// Takes the next word. A limit that is off reads "max" or -1, and gives nothing.
std::optional<std::size_t> take_number(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  const std::string_view word = take_until(text, " \n");
  std::size_t number = 0;
  if (std::from_chars(word.data(), word.data() + word.size(), number).ec != std::errc()) return {};
  return number;
}

// The number on the line that begins with `label`.
std::optional<std::size_t> number_in(const std::string& file, std::string_view label = "") {
  const std::string text = contents(file);
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view line = take_until(rest, "\n");
    if (!line.starts_with(label)) continue;
    line.remove_prefix(label.size());
    return take_number(line);
  }
  return std::nullopt;
}

// The folders of the process's control groups and their ancestors, each of which may set a limit.
// Lines read "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1, where each controller
// has a folder or a link of its own name. A container may see its own group as the top one.
std::vector<std::string> control_groups(const std::string& root, std::string_view controller) {
  std::vector<std::string> folders;
  const std::string text = contents(root + "/proc/self/cgroup");
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view line = take_until(rest, "\n");
    take_until(line, ":");
    std::string_view controllers = take_until(line, ":");
    std::string folder = root + "/sys/fs/cgroup";
    if (!controllers.empty()) {
      bool is_listed = false;
      while (!controllers.empty()) is_listed |= take_until(controllers, ",") == controller;
      if (!is_listed) continue;
      folder.append("/").append(controller);
    }
    while (!line.empty()) folders.push_back(folder.append(take_until(line, "/")).append("/"));
  }
  return folders;
}

std::vector<std::size_t> processors_by_affinity() {
  std::vector<std::size_t> numbers;
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (std::size_t number = 0; number < CPU_SETSIZE; ++number) {
      if (CPU_ISSET(number, &allowed)) numbers.push_back(number);
    }
    return numbers;
  }
#endif
  numbers.resize(std::thread::hardware_concurrency());
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// Whether a list such as "0-3,8" has the number.
bool lists(std::string_view list, std::size_t number) {
  while (!list.empty()) {
    std::string_view range = take_until(list, ",");
    std::string_view start = take_until(range, "-");
    const std::optional<std::size_t> first = take_number(start);
    if (first && *first <= number && number <= take_number(range).value_or(*first)) return true;
  }
  return false;
}

std::optional<double> cores_by_quota(const std::string& group) {
  const std::string both = contents(group + "cpu.max");
  std::string_view rest = both;
  const auto quota = both.empty() ? number_in(group + "cpu.cfs_quota_us") : take_number(rest);
  const auto period = both.empty() ? number_in(group + "cpu.cfs_period_us") : take_number(rest);
  if (!quota || period.value_or(0) == 0) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

double within_quota(std::size_t count, const std::string& root) {
  auto cores = static_cast<double>(count);
  for (const std::string& group : control_groups(root, "cpu")) {
    cores = std::min(cores, cores_by_quota(group).value_or(cores));
  }
  return std::max(cores, 1.0);
}

// A limit on memory, and how much of it is taken.
struct Cap {
  std::size_t limit = 0;
  std::size_t used = 0;

  std::size_t room() const { return limit - std::min(used, limit); }
};

std::vector<Cap> memory_caps(const std::string& root) {
  const auto own = [&](std::string_view label) {
    return number_in(root + "/proc/self/status", label).value_or(0) * 1024;
  };
  const std::size_t resident = own("VmRSS:");

  Cap machine = {static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE),
                 resident};
  if (const auto kilobytes = number_in(root + "/proc/meminfo", "MemAvailable:")) {
    machine.used = machine.limit - std::min(*kilobytes * 1024, machine.limit);
  }
  std::vector<Cap> caps = {machine};

  // A group's cached files do not count: the system drops them when memory is wanted.
  for (const std::string& group : control_groups(root, "memory")) {
    const auto add = [&](const char* file, std::string_view label) {
      if (const auto limit = number_in(group + file)) {
        const std::size_t shared = number_in(group + "memory.stat", label).value_or(0);
        caps.push_back({*limit, std::max(shared, resident)});
      }
    };
    add("memory.max", "anon ");
    add("memory.limit_in_bytes", "total_rss ");
  }

  // ulimit -v and -d count what is mapped, touched or not.
  const auto add = [&](auto resource, std::string_view label) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
      caps.push_back({limit.rlim_cur, own(label)});
    }
  };
  add(RLIMIT_AS, "VmSize:");
  add(RLIMIT_DATA, "VmData:");
  return caps;
}

}  // namespace

std::size_t count_cores(std::span<const std::size_t> processors, const char* root) {
  const std::string devices = root + std::string("/sys/devices/");
  // Intel lists its efficiency cores. Arm gives each core a capacity, of 1,024 for the fastest.
  const std::string atoms = contents(devices + "cpu_atom/cpus");
  std::map<std::string, bool> is_slow;  // By the processors of a core.
  for (const std::size_t number : processors) {
    const std::string folder = devices + "system/cpu/cpu" + std::to_string(number);
    const std::string siblings = contents(folder + "/topology/thread_siblings_list");
    is_slow[siblings.empty() ? folder : siblings] =
        lists(atoms, number) || number_in(folder + "/cpu_capacity").value_or(1024) < 512;
  }
  const std::size_t slow =
      std::ranges::count_if(is_slow, [](const auto& core) { return core.second; });
  const std::size_t fast = is_slow.size() - slow;
  return slow > fast ? fast + slow : fast;
}

std::size_t usable_cores(const char* root) {
  return static_cast<std::size_t>(within_quota(count_cores(processors_by_affinity(), root), root));
}

std::size_t usable_processors(const char* root) {
  return static_cast<std::size_t>(std::ceil(within_quota(processors_by_affinity().size(), root)));
}

std::size_t memory_limit(const char* root) {
  return std::ranges::min(memory_caps(root), {}, &Cap::limit).limit;
}

std::size_t available_memory(const char* root) {
  return std::ranges::min(memory_caps(root), {}, &Cap::room).room();
}

}  // namespace kvfork
