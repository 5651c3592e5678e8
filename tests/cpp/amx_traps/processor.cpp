// Makes a process see a Xeon with AMX, on a processor that has AVX-512 with bfloat16. CPUID and the
// tile instructions fault, and are answered in signal handlers.
#include <cpuid.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#include "tile_instructions.h"

namespace kvfork::amx_traps {
namespace {

constexpr long kSetCpuid = 0x1012;
constexpr long kGetPermission = 0x1022;
constexpr long kRequestPermission = 0x1023;
constexpr unsigned kExtended = 0x80000000;
constexpr unsigned kLeaves = 64;
constexpr unsigned kParts = 64;

struct Leaf {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

std::atomic<bool> is_permitted = false;

// Some leaves ignore the part, and callers leave anything in it.
Leaf& leaf_at(unsigned number, unsigned part) {
  static Leaf leaves[2][kLeaves][kParts];
  return leaves[number / kExtended][number % kLeaves][part % kParts];
}

// Returns minus the error's number, if there is one.
long system_call(long number, const long (&arguments)[6]) {
  asm volatile("mov 24(%4), %%r10; mov 32(%4), %%r8; mov 40(%4), %%r9; syscall"
               : "+a"(number)
               : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "b"(arguments)
               : "rcx", "r8", "r9", "r10", "r11", "memory");
  return number;
}

// They are read beforehand, as a filter may later keep CPUID from being turned on again.
void describe_a_xeon() {
  for (unsigned part = 0; part < kParts; ++part) {
    for (unsigned number = 0; number < kLeaves; ++number) {
      for (const unsigned first : {0U, kExtended}) {
        Leaf& leaf = leaf_at(first + number, part);
        __cpuid_count(first + number, part, leaf.eax, leaf.ebx, leaf.ecx, leaf.edx);
      }
    }
    // Where AMD lists its caches.
    if (leaf_at(4, part).eax == 0) leaf_at(4, part) = leaf_at(kExtended + 0x1D, part);
    leaf_at(0, part) = {0x1E, signature_INTEL_ebx, signature_INTEL_ecx, signature_INTEL_edx};
  }
  leaf_at(7, 0).edx |= 0xF << 22;  // AMX, and AVX512-FP16, without which oneDNN does not use it.
  leaf_at(0x1D, 0) = {.eax = 1};   // One palette, and its sizes.
  leaf_at(0x1D, 1) = {1024 << 16 | 8192, 8 << 16 | 64, 16};
  leaf_at(0x1E, 0) = {.ebx = 64 << 8 | 16};
}

bool run_cpuid(mcontext_t& thread) {
  greg_t* const registers = thread.gregs;
  if (std::memcmp(std::bit_cast<const void*>(registers[REG_RIP]), "\x0F\xA2", 2) != 0) return false;
  const Leaf leaf = leaf_at(registers[REG_RAX], registers[REG_RCX]);
  registers[REG_RAX] = leaf.eax;
  registers[REG_RBX] = leaf.ebx;
  registers[REG_RCX] = leaf.ecx;
  registers[REG_RDX] = leaf.edx;
  registers[REG_RIP] += 2;
  return true;
}

// What is not answered faults again, and ends the process.
void answer(int signal, siginfo_t* /*info*/, void* context) {
  mcontext_t& thread = static_cast<ucontext_t*>(context)->uc_mcontext;
  if (signal == SIGILL ? run_tile_instruction(thread, is_permitted) : run_cpuid(thread)) return;
  std::signal(signal, SIG_DFL);
}

[[gnu::constructor]] void install() {
  describe_a_xeon();
  struct sigaction action = {};
  action.sa_sigaction = answer;
  action.sa_flags = SA_SIGINFO;
  for (const int signal : {SIGILL, SIGSEGV}) sigaction(signal, &action, nullptr);
  pthread_atfork(nullptr, nullptr, forget_tile_data);
  system_call(SYS_arch_prctl, {kSetCpuid, 0});
}

// The call is really made, so that a filter can refuse it.
long system_call_of_a_xeon(long number, const long (&arguments)[6]) {
  const long result = system_call(number, arguments);
  if (number != SYS_arch_prctl) return result;
  if (arguments[0] == kRequestPermission && result == -EOPNOTSUPP) {
    is_permitted = true;
    return 0;
  }
  if (arguments[0] == kGetPermission && result == 0) {
    *std::bit_cast<std::uint64_t*>(arguments[1]) |= (is_permitted ? 3 : 1) << 17;
  }
  return result;
}

}  // namespace
}  // namespace kvfork::amx_traps

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] long syscall(long number, ...) noexcept {
  long arguments[6];
  std::va_list list;
  va_start(list, number);
  for (long& argument : arguments) argument = va_arg(list, long);
  va_end(list);
  const long result = kvfork::amx_traps::system_call_of_a_xeon(number, arguments);
  if (result >= 0) return result;
  errno = static_cast<int>(-result);
  return -1;
}
