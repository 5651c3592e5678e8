#include "base/hash.h"

#include <bit>
#include <cstring>

namespace kvfork {
namespace {

static_assert(std::endian::native == std::endian::little, "hashes and files are little-endian");

constexpr std::uint64_t kPrime1 = 0x9E3779B185EBCA87;
constexpr std::uint64_t kPrime2 = 0xC2B2AE3D27D4EB4F;
constexpr std::uint64_t kPrime3 = 0x165667B19E3779F9;
constexpr std::uint64_t kPrime4 = 0x85EBCA77C2B2AE63;
constexpr std::uint64_t kPrime5 = 0x27D4EB2F165667C5;
constexpr std::size_t kStripeBytes = 32;

// Removes a word from the front of `bytes`.
template <typename Word>
std::uint64_t take(std::span<const std::byte>& bytes) {
  Word word = 0;
  std::memcpy(&word, bytes.data(), sizeof word);
  bytes = bytes.subspan(sizeof word);
  return word;
}

constexpr std::uint64_t absorb(std::uint64_t accumulator, std::uint64_t word) {
  return std::rotl(accumulator + word * kPrime2, 31) * kPrime1;
}

// Removes every whole stripe. Its four words go to independent chains, which the processor
// overlaps.
std::uint64_t take_stripes(std::span<const std::byte>& bytes, std::uint64_t seed) {
  std::uint64_t a = seed + kPrime1 + kPrime2;
  std::uint64_t b = seed + kPrime2;
  std::uint64_t c = seed;
  std::uint64_t d = seed - kPrime1;
  while (bytes.size() >= kStripeBytes) {
    a = absorb(a, take<std::uint64_t>(bytes));
    b = absorb(b, take<std::uint64_t>(bytes));
    c = absorb(c, take<std::uint64_t>(bytes));
    d = absorb(d, take<std::uint64_t>(bytes));
  }
  std::uint64_t hash = std::rotl(a, 1) + std::rotl(b, 7) + std::rotl(c, 12) + std::rotl(d, 18);
  for (const std::uint64_t chain : {a, b, c, d}) {
    hash = (hash ^ absorb(0, chain)) * kPrime1 + kPrime4;
  }
  return hash;
}

constexpr std::uint64_t avalanche(std::uint64_t hash) {
  hash = (hash ^ (hash >> 33)) * kPrime2;
  hash = (hash ^ (hash >> 29)) * kPrime3;
  return hash ^ (hash >> 32);
}

}  // namespace

std::uint64_t hash64(std::span<const std::byte> bytes, std::uint64_t seed) {
  std::uint64_t hash = bytes.size();
  hash += bytes.size() >= kStripeBytes ? take_stripes(bytes, seed) : seed + kPrime5;
  while (bytes.size() >= 8) {
    hash = std::rotl(hash ^ absorb(0, take<std::uint64_t>(bytes)), 27) * kPrime1 + kPrime4;
  }
  if (bytes.size() >= 4) {
    hash = std::rotl(hash ^ (take<std::uint32_t>(bytes) * kPrime1), 23) * kPrime2 + kPrime3;
  }
  while (!bytes.empty()) {
    hash = std::rotl(hash ^ (take<std::uint8_t>(bytes) * kPrime5), 11) * kPrime1;
  }
  return avalanche(hash);
}

std::string to_hex(std::uint64_t value) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text(16, '0');
  for (std::size_t i = text.size(); i-- > 0; value >>= 4) text[i] = kDigits[value & 0xF];
  return text;
}

}  // namespace kvfork
