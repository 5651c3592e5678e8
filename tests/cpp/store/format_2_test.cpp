// The sample is the file of a hybrid whose layers differ. Every later release must open it, so it
// is never regenerated.
#include <gmock/gmock.h>

#include <cstring>

#include "kvfork/error.h"
#include "kvfork/store.h"
#include "store/prefix_file.h"
#include "support/temp_folder.h"

namespace kvfork::testing {
namespace {

constexpr const char* kHybridSample = KVFORK_TEST_DATA "/prefix-format-2.kvf";

PrefixHeader hybrid_header() {
  StateShape shape(1, 1, 2, 3);
  shape.layers.push_back({2, 2});
  shape.recurrent = {{1, 2, 3}, {2, 2, 2}};
  PrefixHeader header = {.provenance = {"tiny", shape, 1, 2, 3, "avx2", "fma", 3},
                         .annotation = "A sample of format 2.",
                         .snapshots = {32, 35}};
  for (Token token = 10; token < 45; ++token) header.tokens.push_back(token);
  return header;
}

// Number i of a token's states is 100 * position + i: negated in its values, halved in its hidden
// state.
void hybrid_states(std::size_t first, std::size_t count, TokenStates& out) {
  out.resize(hybrid_header().provenance.shape, count);
  for (std::size_t at = 0; at < 6 * count; ++at) {
    const std::size_t token = at / 6;
    const auto key = static_cast<float>(100 * (first + token) + at % 6);
    const float value = -key;
    std::memcpy(&out.keys[at * sizeof key], &key, sizeof key);
    std::memcpy(&out.values[at * sizeof key], &value, sizeof key);
    if (at % 6 < 3) out.hidden[3 * token + at % 6] = key / 2;
  }
}

void hybrid_snapshot(std::size_t index, std::span<float> out) {
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = static_cast<float>(1000 * index + i);
}

TEST(PrefixFormat2, IsWrittenAsTheSampleWas) {
  const TempFolder folder;
  write_prefix_file(folder / "again.kvf", hybrid_header(), hybrid_states, hybrid_snapshot);
  EXPECT_EQ(read_file(folder / "again.kvf"), read_file(kHybridSample));
}

TEST(PrefixFormat2, SampleOpensWhole) {
  const PrefixFile file(kHybridSample);
  const PrefixHeader expected = hybrid_header();
  EXPECT_TRUE(file.header().provenance.same_bits(expected.provenance));
  EXPECT_EQ(file.header().tokens, expected.tokens);
  EXPECT_EQ(file.header().annotation, expected.annotation);
  ASSERT_EQ(file.header().snapshots, expected.snapshots);

  TokenStates states;
  TokenStates wanted;
  file.read(0, 35, states);
  hybrid_states(0, 35, wanted);
  EXPECT_TRUE(states.keys == wanted.keys && states.values == wanted.values);
  EXPECT_EQ(states.hidden, wanted.hidden);
  std::vector<float> floats;
  std::vector<float> wanted_floats(14);
  for (const std::size_t index : {0, 1}) {
    ASSERT_TRUE(file.read_snapshot(expected.snapshots[index], floats));
    hybrid_snapshot(index, wanted_floats);
    EXPECT_EQ(floats, wanted_floats);
  }
  EXPECT_FALSE(file.read_snapshot(33, floats));
}

TEST(PrefixFormat2, AChangeToAnyByteIsNoticed) {
  const TempFolder folder;
  const std::string intact = read_file(kHybridSample);
  for (std::size_t at = 0; at < intact.size(); ++at) {
    std::string bytes = intact;
    bytes[at] ^= 4;
    write_file(folder / "changed.kvf", bytes);
    ASSERT_THROW(verify_prefix_file(folder / "changed.kvf"), PrefixError) << at;
  }
}

}  // namespace
}  // namespace kvfork::testing
