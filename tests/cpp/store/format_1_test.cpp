// The sample is a file that the first release's store wrote. Every later release must open it, so
// it is never regenerated.
#include <gtest/gtest.h>

#include <cstring>

#include "kvfork/store.h"
#include "store/prefix_store.h"
#include "support/temp_folder.h"

namespace kvfork::testing {
namespace {

constexpr const char* kSample = KVFORK_TEST_DATA "/prefix-format-1.kvf";

float bfloat16_at(const std::vector<std::byte>& bytes, std::size_t index) {
  std::uint16_t bits = 0;
  std::memcpy(&bits, &bytes[index * sizeof bits], sizeof bits);
  return from_bfloat16(bits);
}

TEST(PrefixFormat1, SampleOpensWhole) {
  verify_prefix_file(kSample);
  const PrefixFile file(kSample);
  const PrefixHeader& header = file.header();
  EXPECT_EQ(header.provenance.model, "tiny");
  EXPECT_TRUE(header.provenance.same_bits(
      {"", {2, 1, 2, 3, Element::kBFloat16}, 0xFEDCBA9876543210, 2, 3, "avx2", "avx2", 1}));
  EXPECT_EQ(header.provenance.fingerprint(), "fe324b8457b40655");
  EXPECT_TRUE(header.reproducible);
  EXPECT_EQ(header.first_hidden, 0);
  EXPECT_EQ(header.annotation, "A sample of format 1.");
  ASSERT_EQ(header.tokens.size(), 35);

  TokenStates states;
  file.read(0, 35, states);
  for (std::size_t position = 0; position < 35; ++position) {
    const std::size_t token = 10 + position;
    EXPECT_EQ(header.tokens[position], token);
    for (std::size_t i = 0; i < 4; ++i) {
      EXPECT_EQ(bfloat16_at(states.keys, 4 * position + i), token + i);
      EXPECT_EQ(-bfloat16_at(states.values, 4 * position + i), token + i);
    }
    for (std::size_t i = 0; i < 3; ++i) EXPECT_EQ(2 * states.hidden[3 * position + i], token + i);
  }
}

TEST(PrefixFormat1, AStoreStillKnowsTheSampleByItsName) {
  const PrefixFile sample(kSample);
  const TempFolder folder;
  std::filesystem::copy_file(kSample, folder / "c02e4d6ffb2ffcaa-35-ebc6bb56-9eed7c.kvf");
  EXPECT_EQ(list_store(folder.path()).size(), 1);
  PrefixStore store(folder.path(), 1'000'000, sample.header().provenance, {});
  EXPECT_TRUE(store.find(sample.header().tokens));
}

}  // namespace
}  // namespace kvfork::testing
