#include "base/hash.h"

#include <gtest/gtest.h>

#include <array>

namespace kvfork {
namespace {

// From the reference library, xxHash 0.8.1. The lengths reach every branch of the specification.
TEST(Hash, EqualsXxh64) {
  struct Case {
    std::size_t length;
    std::uint64_t unseeded;
    std::uint64_t seeded;
  };
  constexpr std::uint64_t kSeed = 0x9E3779B97F4A7C15;
  constexpr std::array kCases{Case{0, 0xEF46DB3751D8E999, 0xC4349FC93C010000},
                              Case{1, 0x1F25C8D0BC1F4BB6, 0x79826BCD749D267A},
                              Case{3, 0x31D2363F52E564C9, 0x78EFD77575E26575},
                              Case{4, 0x9BB64B7D66EE9FDA, 0x6F0A6C97D68BF353},
                              Case{7, 0x9A7B149959CE60D8, 0xD97EDE93C9D66A0D},
                              Case{8, 0xDAB99D95C6F90092, 0xA2F1E28437A78A1B},
                              Case{15, 0x1B47CB8243CC8E32, 0xE2EC50A544FAEC61},
                              Case{31, 0xA2AA5F33CC4A6119, 0x755437271D1D0A84},
                              Case{32, 0x23C3C17EF790FD97, 0xBF624B932C090428},
                              Case{33, 0x50A7CFC7BA588784, 0x7ACEAF1E9D34EA35},
                              Case{63, 0x5E3E54B431C7493C, 0x2C8DDCE5C85D0D9D},
                              Case{64, 0x0EB64B3EF6EEB01F, 0x4AF341F14E3A6FC9},
                              Case{1000, 0x5F235FA033F1A3FB, 0x442ACD0A822E86F6}};
  for (const auto& [length, unseeded, seeded] : kCases) {
    std::string text = "?";  // Puts the input at an odd address.
    for (std::size_t i = 0; i < length; ++i) text += static_cast<char>(i * 7 + 3);
    const std::string_view input = std::string_view(text).substr(1);
    EXPECT_EQ(hash64(input), unseeded) << length;
    EXPECT_EQ(hash64(input, kSeed), seeded) << length;
  }
}

TEST(Hash, HexKeepsLeadingZeros) {
  EXPECT_EQ(to_hex(0xAB), "00000000000000ab");
  EXPECT_EQ(to_hex(0xFEDCBA9876543210), "fedcba9876543210");
}

}  // namespace
}  // namespace kvfork
