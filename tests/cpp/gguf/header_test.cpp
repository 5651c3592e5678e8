#include <gmock/gmock.h>

#include <cstdint>
#include <cstring>
#include <string>

#include "formats/refusal.h"
#include "kvfork/model.h"
#include "support/gguf_writer.h"
#include "support/temp_folder.h"

namespace kvfork::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class GgufFile : public ::testing::Test {
 protected:
  std::string refusal(const std::string& bytes) const {
    write_file(folder / "model", bytes);
    return model_refusal([&] { const Model model(folder / "model"); });
  }

  // Overwrites what lies this far past the end of a name.
  template <typename Number>
  std::string lying(const std::string& name, std::size_t past, Number value) const {
    std::string bytes = sound.bytes();
    std::memcpy(&bytes.at(bytes.find(name) + name.size() + past), &value, sizeof value);
    return bytes;
  }

  TempFolder folder;
  GgufWriter sound = GgufWriter::llama(32);
};

TEST_F(GgufFile, IsKnownByItsContent) {
  EXPECT_EQ(refusal(sound.bytes()), "(accepted)");
  EXPECT_THAT(refusal("Some other file."), HasSubstr("not a GGUF file"));
}

TEST_F(GgufFile, CutAnywhereIsSaidToBeCutShort) {
  const std::string bytes = sound.bytes();
  for (std::size_t size = 4; size < bytes.size() - 32; size += 1 + size / 16) {
    ASSERT_THAT(refusal(bytes.substr(0, size)), HasSubstr("cut short")) << size;
  }
}

TEST_F(GgufFile, ThatLiesGetsTheLieNamed) {
  constexpr std::uint64_t kHuge = std::uint64_t{1} << 62;
  EXPECT_THAT(refusal(lying("GGUF", 0, 1)), HasSubstr("GGUF 1"));
  EXPECT_THAT(refusal(lying("GGUF", 0, 3 << 24)), HasSubstr("big-endian"));
  EXPECT_THAT(refusal(lying("GGUF", 4, kHuge)), HasSubstr("claims more than"));
  EXPECT_THAT(refusal(lying("GGUF", 12, kHuge)), HasSubstr("claims more than"));
  EXPECT_THAT(refusal(lying("general.architecture", 0, 13)), HasSubstr("unknown type 13"));
  EXPECT_THAT(refusal(lying("general.architecture", 4, ~0UL)), HasSubstr("cut short"));

  // A tensor's rank, two sides, type and offset follow its name.
  const std::string name = "blk.1.attn_q.weight";
  const auto names = [&](const char* fault) { return AllOf(HasSubstr(name), HasSubstr(fault)); };
  EXPECT_THAT(refusal(lying(name, 0, 9)), names("9 dimensions"));
  EXPECT_THAT(refusal(lying(name, 4, 33UL)), names("whole blocks"));
  EXPECT_THAT(refusal(lying(name, 12, kHuge)), names("impossible shape"));
  EXPECT_THAT(refusal(lying(name, 12, 16UL)), names("has the shape [16, 32]"));
  EXPECT_THAT(refusal(lying(name, 24, ~0UL - 31)), names("cut short"));
  EXPECT_THAT(refusal(lying(name, 24, 32UL)), names("overlaps"));
  EXPECT_THAT(refusal(lying(name, 20, 11)), AllOf(HasSubstr("Q3_K"), HasSubstr("Q4_K_M")));
  EXPECT_THAT(refusal(lying(name, 20, 999)), HasSubstr("numbered 999"));
}

TEST_F(GgufFile, ThatIsNotAModelOfOursSaysWhatItIs) {
  const auto with = [&](const char* key, auto value) {
    return refusal(GgufWriter(sound).set(key, value).bytes());
  };
  EXPECT_THAT(with("general.architecture", "clip"), HasSubstr("projector"));
  EXPECT_THAT(with("general.type", "adapter"), HasSubstr("\"adapter\", not a model"));
  EXPECT_THAT(with("general.architecture", "bert"), AllOf(HasSubstr("bert"), HasSubstr("qwen3")));
  EXPECT_THAT(with("general.alignment", 24), HasSubstr("power of two"));
  EXPECT_THAT(with("llama.expert_count", 8), HasSubstr("Mixtral"));
  EXPECT_THAT(with("llama.attention.max_alibi_bias", 8), HasSubstr("alibi"));
  EXPECT_THAT(with("llama.block_count", 1), HasSubstr("blk.1.attn_k.weight"));
  EXPECT_THAT(with("llama.block_count", "two"), HasSubstr("block_count"));
  const std::string row(128, '\0');
  EXPECT_THAT(refusal(GgufWriter(sound).add("blk.0.odd", {32}, 0, row).bytes()), HasSubstr("odd"));
  EXPECT_THAT(refusal(sound.add("output_norm.weight", {32}, 0, row).bytes()), HasSubstr("repeats"));
}

}  // namespace
}  // namespace kvfork::testing
