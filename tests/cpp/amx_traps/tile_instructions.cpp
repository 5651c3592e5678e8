// It shares nothing with the kernels or their stand-in, so that it is a second opinion on both.
#include "tile_instructions.h"

#include <xmmintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace kvfork::amx_traps {
namespace {

constexpr int kTiles = 8;
constexpr int kRows = 16;
constexpr int kColumns = 16;  // Of four bytes.

struct Config {
  std::uint8_t palette;
  std::uint8_t reserved[15];
  std::uint16_t row_bytes[16];
  std::uint8_t rows[16];
};

thread_local Config config;
thread_local std::uint32_t tiles[kTiles][kRows][kColumns];

// VEX's three bytes, the opcode, ModRM, and any SIB and displacement.
struct Instruction {
  explicit Instruction(const mcontext_t& thread) {
    constexpr int kRegisters[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                  REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                  REG_R12, REG_R13, REG_R14, REG_R15};
    const auto* code = std::bit_cast<const std::uint8_t*>(thread.gregs[REG_RIP]);
    if (code[0] != 0xC4 || (code[1] & 0x1F) != 2 || (code[2] & 0x84) != 0) return;
    const int mod = code[4] >> 6;
    name = code[3] << 8 | (code[2] & 3) << 4 | (mod == 3 ? 1 : 0);
    tile = code[4] >> 3 & 7;
    left = code[4] & 7;
    right = ~code[2] >> 3 & 15;
    if (mod == 3) return;

    const bool has_sib = left == 4;
    const int low_base = has_sib ? code[length++] & 7 : left;
    const int index = has_sib ? (code[5] >> 3 & 7) | (~code[1] >> 3 & 8) : 4;
    if (index != 4) stride = thread.gregs[kRegisters[index]] << (code[5] >> 6);
    const bool has_base = mod != 0 || low_base != 5;
    if (mod == 1) base = std::int64_t{std::bit_cast<std::int8_t>(code[length++])};
    if (mod == 2 || !has_base) {
      std::int32_t displacement = 0;
      std::memcpy(&displacement, code + length, sizeof displacement);
      base = displacement;
      length += sizeof displacement;
    }
    if (has_base) base += thread.gregs[kRegisters[low_base | (~code[1] >> 2 & 8)]];
    if (!has_base && !has_sib) base += thread.gregs[REG_RIP] + length;
  }

  void* address(int strides) const { return std::bit_cast<void*>(base + strides * stride); }

  int name = 0;  // The opcode, then a digit for the prefix, and one for "registers alone".
  int length = 5;
  int tile = 0;
  int left = 0;
  int right = 0;
  std::int64_t base = 0;
  std::int64_t stride = 0;
};

bool configure(const Config& wanted) {
  config = wanted.palette == 0 ? Config{} : wanted;
  forget_tile_data();
  bool is_valid = config.palette <= 1 && std::ranges::count(config.reserved, 0) == 15;
  for (int tile = 0; tile < 16; ++tile) {
    is_valid &= config.rows[tile] <= (tile < kTiles ? kRows : 0) &&
                config.row_bytes[tile] <= 4 * kColumns &&
                (config.rows[tile] == 0) == (config.row_bytes[tile] == 0);
  }
  return is_valid;
}

// A row of sums, from `depth` words of a row of the left tile and as many rows of the right.
using AddRow = void (*)(std::uint32_t* sums, const std::uint32_t* left, int right, int depth);

void add_bfloat16(std::uint32_t* sums, const std::uint32_t* left, int right, int depth) {
  const auto number = [](std::uint32_t bits) { return std::bit_cast<float>(bits & 0xFFFF0000U); };
  float even[kColumns] = {};
  float odd[kColumns] = {};
  for (int k = 0; k < depth; ++k) {
    for (int n = 0; n < kColumns; ++n) {
      even[n] = std::fma(number(left[k] << 16), number(tiles[right][k][n] << 16), even[n]);
      odd[n] = std::fma(number(left[k]), number(tiles[right][k][n]), odd[n]);
    }
  }
  for (int n = 0; n < kColumns; ++n) {
    sums[n] = std::bit_cast<std::uint32_t>(std::bit_cast<float>(sums[n]) + (even[n] + odd[n]));
  }
}

void add_int8(std::uint32_t* sums, const std::uint32_t* left, int right, int depth) {
  for (int k = 0; k < depth; ++k) {
    for (int shift = 0; shift < 32; shift += 8) {
      for (int n = 0; n < kColumns; ++n) {
        sums[n] += static_cast<std::int8_t>(left[k] >> shift) *
                   static_cast<std::int8_t>(tiles[right][k][n] >> shift);
      }
    }
  }
}

bool multiply(const Instruction& instruction, AddRow add) {
  const int sums = instruction.tile;
  const int left = instruction.left;
  const int right = instruction.right;
  if (sums == left || left == right || right == sums || config.rows[sums] != config.rows[left] ||
      config.row_bytes[sums] != config.row_bytes[right] ||
      config.row_bytes[left] != 4 * config.rows[right]) {
    return false;
  }
  _mm_setcsr(0x9FC0);  // To nearest, with no subnormals. The signal's return restores the thread's.
  for (int row = 0; row < config.rows[sums]; ++row) {
    add(tiles[sums][row], tiles[left][row], right, config.rows[right]);
  }
  return true;
}

bool run(const Instruction& instruction, bool may_touch_data) {
  switch (instruction.name) {
    case 0x4900: {  // LDTILECFG
      Config wanted;
      std::memcpy(&wanted, instruction.address(1), sizeof wanted);
      return configure(wanted);
    }
    case 0x4901:  // TILERELEASE
      return configure({});
    case 0x4910:  // STTILECFG
      std::memcpy(instruction.address(1), &config, sizeof config);
      return true;
    default:
      break;
  }
  auto& tile = tiles[instruction.tile];
  const int rows = config.rows[instruction.tile];
  const int bytes = config.row_bytes[instruction.tile];
  if (!may_touch_data || rows == 0 || bytes % 4 != 0) return false;
  switch (instruction.name) {
    case 0x4931:  // TILEZERO
      std::memset(tile, 0, sizeof tile);
      return true;
    case 0x4B10:  // TILELOADDT1
    case 0x4B30:  // TILELOADD
      std::memset(tile, 0, sizeof tile);
      for (int row = 0; row < rows; ++row) std::memcpy(tile[row], instruction.address(row), bytes);
      return true;
    case 0x4B20:  // TILESTORED
      for (int row = 0; row < rows; ++row) std::memcpy(instruction.address(row), tile[row], bytes);
      return true;
    case 0x5C21:  // TDPBF16PS
      return multiply(instruction, add_bfloat16);
    case 0x5E31:  // TDPBSSD
      return multiply(instruction, add_int8);
    default:
      return false;
  }
}

}  // namespace

bool run_tile_instruction(mcontext_t& thread, bool may_touch_data) {
  const Instruction instruction(thread);
  if (!run(instruction, may_touch_data)) return false;
  thread.gregs[REG_RIP] += instruction.length;
  return true;
}

void forget_tile_data() { std::memset(tiles, 0, sizeof tiles); }

}  // namespace kvfork::amx_traps
