#include "adapters/lora.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>

#include "base/text.h"
#include "formats/checkpoint.h"
#include "kvfork/error.h"
#include "support/safetensors_writer.h"
#include "support/temp_folder.h"

namespace kvfork {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Neither is a whole number of the merge's blocks.
constexpr std::size_t kIn = 37;
constexpr std::size_t kOut = 70;
constexpr const char* kModule = "model.layers.1.self_attn.q_proj";

class LoraTest : public ::testing::Test {
 protected:
  std::vector<float> random_values(std::size_t count) {
    std::vector<float> values(count);
    // Multiples of 1/64 below 2, which bfloat16 holds exactly.
    for (float& value : values) value = static_cast<float>(generator() % 255) / 64 - 127.0F / 64;
    return values;
  }

  void add_update(const std::string& module, std::size_t rank, Element type = Element::kFloat32) {
    lora_a = random_values(rank * kIn);
    lora_b = random_values(kOut * rank);
    tensors.add(concat("base_model.model.", module, ".lora_A.weight"), {rank, kIn}, lora_a, type);
    tensors.add(concat("base_model.model.", module, ".lora_B.weight"), {kOut, rank}, lora_b, type);
  }

  // `options` follow the defaults, and so replace them.
  Lora open(const std::string& options = "") {
    testing::write_file(folder / "adapter_config.json",
                        concat(R"({"peft_type": "LORA", "r": 4, "lora_alpha": 6)",
                               options.empty() ? "" : ", ", options, "}"));
    tensors.write(folder / "adapter_model.safetensors");
    return Lora(folder.path());
  }

  std::shared_ptr<const TensorSource> weight(std::size_t rows = kOut, std::size_t columns = kIn,
                                             Element type = Element::kFloat32) {
    base_values = random_values(rows * columns);
    testing::SafetensorsWriter()
        .add("w", {rows, columns}, base_values, type)
        .write(folder / "base");
    return Checkpoint::open_file(folder / "base").tensor("w");
  }

  // Against the last update and the last weight that were made.
  void expect_merged(const TensorSource& merged, double scale, bool transposed = false) const {
    ASSERT_EQ(merged.element(), Element::kFloat32);
    std::vector<float> values(kIn * kOut);
    merged.read_rows(3, merged.rows() - 3, &values[3 * merged.columns()]);
    merged.read_rows(0, 3, values.data());
    const std::size_t rank = lora_a.size() / kIn;
    for (std::size_t out = 0; out < kOut; ++out) {
      for (std::size_t in = 0; in < kIn; ++in) {
        double update = 0;
        for (std::size_t k = 0; k < rank; ++k)
          update += lora_b[out * rank + k] * lora_a[k * kIn + in];
        const std::size_t at = transposed ? in * kOut + out : out * kIn + in;
        // The product is exact, which leaves the scale, the scaling and the sum to round.
        ASSERT_NEAR(values[at], base_values[at] + update * scale,
                    0x3p-24 * (2 + std::abs(update * scale)));
      }
    }
  }

  void expect_scale(const std::string& options, std::size_t rank, double scale) {
    SCOPED_TRACE(options);
    tensors = {};
    add_update(kModule, rank);
    expect_merged(*open(options).merge(kModule, weight(), false), scale);
  }

  template <typename... Parts>
  static auto refused_with(const Parts&... parts) {
    return ThrowsMessage<ModelError>(AllOf(HasSubstr(parts)...));
  }

  testing::TempFolder folder;
  testing::SafetensorsWriter tensors;
  std::vector<float> lora_a;
  std::vector<float> lora_b;
  std::vector<float> base_values;
  std::mt19937 generator{1};
};

TEST_F(LoraTest, ScalesByAlphaOverTheRankOrItsRoot) {
  expect_scale("", 4, 1.5);
  expect_scale(R"("r": 5, "use_rslora": true)", 5, 6 / std::sqrt(5));
}

TEST_F(LoraTest, MergesIntoATransposedBFloat16Weight) {
  add_update(kModule, 4, Element::kBFloat16);
  // As in PEFT, the layer's own layout counts, whatever the flag says.
  for (const char* option : {R"("fan_in_fan_out": true)", R"("fan_in_fan_out": false)"}) {
    const auto merged = open(option).merge(kModule, weight(kIn, kOut, Element::kBFloat16), true);
    expect_merged(*merged, 1.5, true);
  }
}

TEST_F(LoraTest, PatternsMatchWholePartsAtTheEndOfThePath) {
  expect_scale(R"("rank_pattern": {"q_proj": 2})", 2, 3);
  expect_scale(R"("alpha_pattern": {"k_proj": 1, "layers\\.\\d+\\..*_proj": 10})", 4, 2.5);
  expect_scale(R"("alpha_pattern": {"^model.layers.1.self_attn.q_proj": 1})", 4, 0.25);
  expect_scale(R"("alpha_pattern": {"proj": 1, "self_attn": 1, "^q_proj": 1})", 4, 1.5);
}

TEST_F(LoraTest, TheFirstPatternInTheFileWins) {
  expect_scale(R"("alpha_pattern": {"self_attn.q_proj": 2, "q_proj": 8})", 4, 0.5);
  expect_scale(R"("alpha_pattern": {"q_proj": 8, "self_attn.q_proj": 2})", 4, 2);
}

TEST_F(LoraTest, AcceptsOptionsThatAreOffOrOnlyConcernTraining) {
  expect_scale(R"("bias": "none", "use_dora": false, "modules_to_save": null, "loftq_config": {},
                  "lora_dropout": 0.05, "megatron_core": "megatron.core", "qalora_group_size": 16,
                  "init_lora_weights": true, "target_modules": ["q_proj"], "newer_option": null)",
               4, 1.5);
  expect_scale(R"("init_lora_weights": "gaussian")", 4, 1.5);
}

TEST_F(LoraTest, RefusesEveryOtherOptionByName) {
  add_update(kModule, 4);
  const std::pair<const char*, const char*> options[] = {
      {"use_dora", "true"},
      {"bias", R"("lora_only")"},
      {"lora_bias", "true"},
      {"modules_to_save", R"(["lm_head"])"},
      {"trainable_token_indices", "[0]"},
      {"layer_replication", "[[0, 2]]"},
      {"alora_invocation_tokens", "[7]"},
      {"init_lora_weights", R"("pissa_niter_4")"},
      {"init_lora_weights", "3"},
      {"newer_option", "true"},
      {"alpha_pattern", R"({"(?<=a)b": 1})"},
      {"rank_pattern", R"({"q_proj\\Z": 1})"},
      {"rank_pattern", R"({"\\18446744073709551616": 1})"},
      {"peft_type", R"("IA3")"}};
  for (const auto& option : options) {
    EXPECT_THAT([&] { open(concat('"', option.first, "\": ", option.second)); },
                refused_with(option.first));
  }
  EXPECT_THAT([&] { open(R"("peft_type": "PREFIX_TUNING", "num_virtual_tokens": 8)"); },
              refused_with("load_learned_prefix"));
}

TEST_F(LoraTest, LeavesOtherModulesAloneAndNamesWhatWasNotMerged) {
  add_update(kModule, 4);
  Lora lora = open();
  const auto base = weight();
  EXPECT_EQ(lora.merge("model.layers.1.self_attn.k_proj", base, false), base);
  EXPECT_THAT([&] { lora.check_all_merged(); }, refused_with(kModule));
  lora.merge(kModule, base, false);
  EXPECT_NO_THROW(lora.check_all_merged());
}

TEST_F(LoraTest, RefusesAnUpdateOfAnotherShapeOrRank) {
  add_update(kModule, 4);
  EXPECT_THAT([&] { open().merge(kModule, weight(kOut, 40), false); },
              refused_with(kModule, "[4, 37]", "[4, 40]"));
  EXPECT_THAT([&] { open(R"("r": 16)").merge(kModule, weight(), false); },
              refused_with("rank 4", "give it 16"));
}

TEST_F(LoraTest, RefusesIncompleteNonFiniteAndForeignTensors) {
  const auto merge = [&] { open().merge("m", weight(1, 1), false); };
  EXPECT_THAT(merge, refused_with("no tensors"));
  tensors.add("base_model.model.m.lora_A.weight", {4, 1}, {1, 2, 3, 4});
  EXPECT_THAT(merge, refused_with("m.lora_B.weight"));
  tensors.add("base_model.model.m.lora_B.weight", {1, 4},
              {1, 2, 3, std::numeric_limits<float>::quiet_NaN()});
  EXPECT_THAT(merge, refused_with("m.lora_B.weight", "NaN"));
  tensors.add("base_model.model.lm_head.weight", {1, 1}, {1});
  EXPECT_THAT(merge, refused_with("lm_head.weight", "merge_and_unload"));
}

TEST_F(LoraTest, RefusesAFolderWithoutAnAdapterOrWithAPickle) {
  const auto load = [&] { const Lora lora(folder.path()); };
  EXPECT_THAT(load, refused_with("adapter_config.json"));
  testing::write_file(folder / "adapter_config.json", R"({"peft_type": "LORA"})");
  EXPECT_THAT(load, refused_with("adapter_model.safetensors"));
  testing::write_file(folder / "adapter_model.bin", "PK");
  EXPECT_THAT(load, refused_with("pickle", "save_pretrained"));
}

TEST_F(LoraTest, TheDigestFollowsTheUpdateAlone) {
  const auto digest = [&](const std::string& options) {
    Lora lora = open(options);
    lora.merge(kModule, weight(), false);
    return lora.digest();
  };
  add_update(kModule, 4);
  const std::uint64_t first = digest("");
  EXPECT_EQ(digest(R"("lora_dropout": 0.1)"), first);
  EXPECT_NE(digest(R"("lora_alpha": 7)"), first);
  tensors = {};
  add_update(kModule, 4);
  EXPECT_NE(digest(""), first);
}

}  // namespace
}  // namespace kvfork
