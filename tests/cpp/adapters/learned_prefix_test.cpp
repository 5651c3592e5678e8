#include "adapters/learned_prefix.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <numeric>

#include "base/text.h"
#include "kvfork/error.h"
#include "support/safetensors_writer.h"
#include "support/temp_folder.h"

namespace kvfork {
namespace {

using Kind = PrefixError::Kind;

constexpr std::size_t kHiddenSize = 16;
constexpr std::size_t kLength = 5;
constexpr std::size_t kWidth = 48;  // Of one token's keys and values.

std::vector<float> counting(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

class LearnedPrefixTest : public ::testing::Test {
 protected:
  // `options` follow the defaults, and so replace them.
  void save_config(const char* type, const std::string& options = R"("revision": null)") const {
    testing::write_file(
        folder / "adapter_config.json",
        concat(R"({"num_virtual_tokens": 5, "num_layers": 3, "token_dim": 8,)",
               R"("num_attention_heads": 2, "peft_type": ")", type, "\", ", options, "}"));
  }

  void save_tensor(const std::vector<float>& values, Element type = Element::kFloat32) const {
    testing::SafetensorsWriter()
        .add("prompt_embeddings", {kLength, values.size() / kLength}, values, type)
        .write(folder / "adapter_model.safetensors");
  }

  LearnedPrefix read() const { return read_learned_prefix(folder.path(), {3, 2, 4, kHiddenSize}); }

  void expect_refused(Kind kind, std::initializer_list<const char*> parts) const {
    try {
      read();
      ADD_FAILURE() << "accepted, in place of: " << *parts.begin();
    } catch (const PrefixError& error) {
      EXPECT_EQ(error.kind(), kind) << error.what();
      for (const char* part : parts) EXPECT_THAT(error.what(), ::testing::HasSubstr(part));
    }
  }

  testing::TempFolder folder;
};

TEST_F(LearnedPrefixTest, PrefixTuningIsRegroupedByLayerAndHead) {
  // Each saved value is its own index in [token, layer, key or value, head, dimension].
  std::vector<float> expected;
  for (const int layer : {0, 1, 2}) {
    for (const int half : {0, 1}) {
      for (const int head : {0, 1}) {
        for (const int token : {0, 1, 2, 3, 4}) {
          const auto at = static_cast<float>(token * 48 + layer * 16 + half * 8 + head * 4);
          expected.insert(expected.end(), {at, at + 1, at + 2, at + 3});
        }
      }
    }
  }
  save_tensor(counting(kLength * kWidth));
  for (const char* type : {"PREFIX_TUNING", "CARTRIDGE"}) {
    save_config(type);
    const LearnedPrefix prefix = read();
    EXPECT_EQ(prefix.length, kLength);
    EXPECT_EQ(prefix.keys_values, expected);
    EXPECT_TRUE(prefix.embeddings.empty());
  }
}

TEST_F(LearnedPrefixTest, PromptTuningGivesInputVectors) {
  save_tensor(counting(kLength * kHiddenSize), Element::kBFloat16);
  for (const char* type : {"PROMPT_TUNING", "P_TUNING"}) {
    save_config(type);
    const LearnedPrefix prefix = read();
    EXPECT_EQ(prefix.length, kLength);
    EXPECT_EQ(prefix.embeddings, counting(kLength * kHiddenSize));
    EXPECT_TRUE(prefix.keys_values.empty());
  }
}

TEST_F(LearnedPrefixTest, AWrongShapeIsRefusedWithBothShapes) {
  save_tensor(counting(kLength * kWidth * 2));
  save_config("PREFIX_TUNING", R"("num_attention_heads": 4, "token_dim": 16)");
  expect_refused(Kind::kMismatch, {"[5, 3, 2, 4, 4]", "[5, 3, 2, 2, 4]"});
  save_config("PREFIX_TUNING");
  expect_refused(Kind::kMismatch, {"[5, 96]", "[5, 48]"});
  save_config("PROMPT_TUNING");
  expect_refused(Kind::kMismatch, {"[5, 96]", "[5, 16]"});
}

TEST_F(LearnedPrefixTest, TheRightWidthSplitIntoOtherHeadsIsRefused) {
  save_tensor(counting(kLength * kWidth));
  save_config("PREFIX_TUNING", R"("num_attention_heads": 4)");
  expect_refused(Kind::kMismatch, {"[5, 3, 2, 4, 2]", "[5, 3, 2, 2, 4]"});
}

TEST_F(LearnedPrefixTest, NonFiniteValuesAreRefused) {
  for (const std::size_t width : {kWidth, kHiddenSize}) {
    std::vector<float> values = counting(kLength * width);
    values.back() = std::numeric_limits<float>::infinity();
    save_tensor(values);
    save_config(width == kWidth ? "PREFIX_TUNING" : "PROMPT_TUNING");
    expect_refused(Kind::kDamaged, {"prompt_embeddings", "infinity"});
  }
}

TEST_F(LearnedPrefixTest, OtherAdaptersAreRefusedByName) {
  expect_refused(Kind::kIo, {"adapter_config.json"});
  save_config("LORA");
  expect_refused(Kind::kForeign, {"LORA", "adapter="});
  save_config("MULTITASK_PROMPT_TUNING");
  expect_refused(Kind::kForeign, {"MULTITASK_PROMPT_TUNING"});
  save_config("PROMPT_TUNING", R"("num_transformer_submodules": 2)");
  expect_refused(Kind::kMismatch, {"num_transformer_submodules"});

  save_config("PROMPT_TUNING");
  testing::SafetensorsWriter()
      .add("prompt_embeddings", {kLength, 16}, counting(kLength * 16))
      .add("base_model.score.weight", {1, 16}, counting(16))
      .write(folder / "adapter_model.safetensors");
  expect_refused(Kind::kUnusable, {"base_model.score.weight"});
}

}  // namespace
}  // namespace kvfork
