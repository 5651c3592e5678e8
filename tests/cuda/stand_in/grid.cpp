#include "grid.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "fiber.h"
#include "report.h"
#include "stand_in/thread.h"
#include "warp.h"

namespace kvfork::stand_in {
namespace {

constexpr std::size_t kRowBytes = 16;  // Of an asynchronous copy, and of a loaded matrix's row.

enum class Operation : std::uint8_t { kExit, kBarrier, kShuffle, kLoad, kLoadTransposed, kProduct };

// Where a thread waits for others.
struct Stop {
  Operation operation;
  Site site;

  bool operator==(const Stop& other) const {
    return operation == other.operation && site.line() == other.site.line() &&
           site.column() == other.site.column();
  }
  std::string describe() const {
    if (operation == Operation::kExit) return "has returned";
    return std::string("waits at ") + site.file_name() + ":" + std::to_string(site.line());
  }
};

struct Copy {
  void* target;
  const void* source;  // Null for zeros.
  int group;
};

void thread_main();

struct Thread {
  Fiber fiber{thread_main};
  Thread* next = nullptr;  // The lane to run when this one stops; null for the warp's last.
  uint3 index{};
  int lane = 0;
  Stop stop{};
  std::vector<Copy> copies;  // Not yet waited for, oldest first.
  int committed_groups = 0;
};

// The state of the running block.
struct Block {
  const Grid* grid = nullptr;
  const Memory* memory = nullptr;
  Fault fault = Fault::kNone;
  std::byte* shared = nullptr;
  Fiber scheduler;
  Thread* running = nullptr;
  Warp registers{};
  bool any_flag = false;      // Of the barrier that threads are reaching.
  bool barrier_flag = false;  // Of the barrier that they are leaving.
} block;

// Threads are reused by every block, and never destroyed.
Thread& thread_at(int rank) {
  static Thread* threads[1024];
  if (threads[rank] == nullptr) threads[rank] = new Thread;
  return *threads[rank];
}

uint3 unflatten(std::uint64_t rank, dim3 extent) {
  return {static_cast<unsigned>(rank % extent.x), static_cast<unsigned>(rank / extent.x % extent.y),
          static_cast<unsigned>(rank / extent.x / extent.y)};
}

std::string describe(uint3 index) {
  return std::to_string(index.x) + "," + std::to_string(index.y) + "," + std::to_string(index.z);
}

[[noreturn]] void report_in_kernel(const std::string& fault) {
  report(fault + ", in block " + describe(blockIdx) + " of " + kernel_name(block.grid->kernel));
}

Thread& running() {
  if (block.running == nullptr) report("host code called a device function");
  return *block.running;
}

void resume(Fiber& from, Thread* thread) {
  block.running = thread;
  if (thread != nullptr) threadIdx = thread->index;
  from.switch_to(thread != nullptr ? thread->fiber : block.scheduler);
}

void stop_at(Operation operation, Site site) {
  Thread& thread = running();
  thread.stop = {operation, site};
  resume(thread.fiber, thread.next);
}

void thread_main() {
  for (;;) {
    block.grid->thread();
    stop_at(Operation::kExit, Site());
  }
}

void require_same_stop(const Thread& one, const Thread& other) {
  if (one.stop == other.stop) return;
  report_in_kernel("threads diverged: " + describe(one.index) + " " + one.stop.describe() +
                   " and " + describe(other.index) + " " + other.stop.describe());
}

void require_aligned(const void* address, const char* what) {
  if (reinterpret_cast<std::uintptr_t>(address) % kRowBytes == 0) return;
  report_in_kernel(std::string(what) + " is not aligned to 16 bytes");
}

void require_shared_row(const void* address, const char* what) {
  const auto* row = static_cast<const std::byte*>(address);
  if (row < block.shared || row + kRowBytes > block.shared + block.grid->config.dynamicSmemBytes) {
    report_in_kernel(std::string(what) + " is outside shared memory");
  }
  require_aligned(address, what);
}

void carry_out(Operation operation) {
  Warp& warp = block.registers;
  if (operation == Operation::kLoad) load_fragments(warp);
  if (operation == Operation::kLoadTransposed) load_fragments_transposed(warp);
  if (operation == Operation::kShuffle && block.fault != Fault::kShuffle) shuffle_values(warp);
  if (operation == Operation::kProduct) {
    if (block.fault == Fault::kMatrixProduct) std::swap(warp[1].b[0], warp[1].b[1]);
    multiply_fragments(warp);
  }
}

// Runs these threads until they reach a barrier or return.
void run_warp(int first, int count, std::minstd_rand& random) {
  Thread* lanes[kWarpSize];
  for (int lane = 0; lane < count; ++lane) lanes[lane] = &thread_at(first + lane);
  std::shuffle(lanes, lanes + count, random);
  for (int i = 0; i < count; ++i) lanes[i]->next = i + 1 < count ? lanes[i + 1] : nullptr;

  for (;;) {
    resume(block.scheduler, lanes[0]);
    for (int i = 1; i < count; ++i) require_same_stop(*lanes[0], *lanes[i]);
    const Operation operation = lanes[0]->stop.operation;
    if (operation == Operation::kExit || operation == Operation::kBarrier) return;
    if (count < kWarpSize) report_in_kernel("a warp operation has fewer than 32 lanes");
    carry_out(operation);
  }
}

void run_block(int threads, std::minstd_rand& random) {
  std::memset(block.shared, kUnwritten, block.grid->config.dynamicSmemBytes);
  std::vector<int> warps;  // The first thread of each.
  for (int first = 0; first < threads; first += kWarpSize) warps.push_back(first);
  do {
    std::shuffle(warps.begin(), warps.end(), random);
    for (const int first : warps) run_warp(first, std::min(kWarpSize, threads - first), random);
    for (const int first : warps) require_same_stop(thread_at(0), thread_at(first));
    block.barrier_flag = std::exchange(block.any_flag, false);
  } while (thread_at(0).stop.operation != Operation::kExit);
  for (int rank = 0; rank < threads; ++rank) {
    thread_at(rank).copies.clear();
    thread_at(rank).committed_groups = 0;
  }
}

}  // namespace

void run(const Grid& grid, const Memory& memory, Fault fault, std::minstd_rand& random) {
  gridDim = grid.config.gridDim;
  blockDim = grid.config.blockDim;
  block.grid = &grid;
  block.memory = &memory;
  block.fault = fault;
  block.shared = allocate_unwritten(grid.config.dynamicSmemBytes, kRowBytes);

  const auto threads = static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
  for (int rank = 0; rank < threads; ++rank) {
    thread_at(rank).index = unflatten(rank, blockDim);
    thread_at(rank).lane = rank % kWarpSize;
  }
  std::vector<std::uint64_t> order(std::uint64_t{gridDim.x} * gridDim.y * gridDim.z);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  for (const std::uint64_t rank : order) {
    blockIdx = unflatten(rank, gridDim);
    run_block(threads, random);
  }
  std::free(block.shared);
}

int lane() { return running().lane; }

std::byte* shared_memory() {
  running();
  return block.shared;
}

bool barrier(bool flag, Site site) {
  block.any_flag |= flag;
  stop_at(Operation::kBarrier, site);
  return block.barrier_flag;
}

std::uint64_t shuffle(unsigned mask, std::uint64_t value, int source_lane, Site site) {
  Registers& registers = block.registers[lane()];
  if (mask != ~0U) report_in_kernel("only shuffles of a whole warp are supplied");
  registers.value = value;
  registers.source_lane = source_lane;
  stop_at(Operation::kShuffle, site);
  return registers.value;
}

void load_matrices(std::uint32_t* out, const void* shared_row, bool transposed, Site site) {
  Registers& registers = block.registers[lane()];
  require_shared_row(shared_row, "a row for ldmatrix");
  registers.row = shared_row;
  stop_at(transposed ? Operation::kLoadTransposed : Operation::kLoad, site);
  std::memcpy(out, registers.a, sizeof(registers.a));
}

void multiply_add(float* c, const std::uint32_t* a, std::uint32_t b0, std::uint32_t b1, Site site) {
  Registers& registers = block.registers[lane()];
  std::memcpy(registers.a, a, sizeof(registers.a));
  std::memcpy(registers.c, c, sizeof(registers.c));
  registers.b[0] = b0;
  registers.b[1] = b1;
  stop_at(Operation::kProduct, site);
  std::memcpy(c, registers.c, sizeof(registers.c));
}

// The bytes may land at any time until they are waited for, so meanwhile the target is neither
// what it was nor what it will be.
void copy_async(void* shared, const void* global, bool or_zeros) {
  Thread& thread = running();
  require_shared_row(shared, "the target of cp.async");
  require_aligned(global, "the source of cp.async");
  if (!or_zeros && block.memory->owner(global, kRowBytes) != block.grid->card) {
    report_in_kernel("the source of cp.async is outside the card's memory");
  }
  std::memset(shared, kUnwritten, kRowBytes);
  thread.copies.push_back({shared, or_zeros ? nullptr : global, thread.committed_groups});
}

void commit_copies() { ++running().committed_groups; }

void wait_for_copies(int pending_groups) {
  static constexpr std::byte kZeros[kRowBytes] = {};
  Thread& thread = running();
  auto copy = thread.copies.begin();
  const int finished_groups = thread.committed_groups - pending_groups;
  for (; copy != thread.copies.end() && copy->group < finished_groups; ++copy) {
    std::memcpy(copy->target, copy->source != nullptr ? copy->source : kZeros, kRowBytes);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace kvfork::stand_in
