// What blocks declare, from dry runs, and the hash of their settings.
#include <gmock/gmock.h>

#include <utility>

#include "kvfork/error.h"
#include "model/blocks/attention.h"
#include "model/families/families.h"

namespace kvfork {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

Needs needs_of(const char* json) {
  const Config config = Config::parse(json, "config.json");
  Loader plan(config);
  return family_of(config).build(plan).needs;
}

TEST(Blocks, SayWhatTheyKeepAndCost) {
  const Needs needs = needs_of(R"({"model_type": "qwen2", "vocab_size": 9, "hidden_size": 40,
      "intermediate_size": 56, "num_hidden_layers": 3, "num_attention_heads": 4,
      "num_key_value_heads": 2, "use_sliding_window": true, "sliding_window": 17,
      "max_window_layers": 2})");
  EXPECT_EQ(needs.state.layers, std::vector(3, LayerShape{2, 10}));
  EXPECT_EQ(needs.work_per_token, 3 * 40 * (40 + 20 + 20 + 40 + 3 * 56));
  EXPECT_EQ(needs.work_per_position, 3 * 2 * 40);
  EXPECT_EQ(needs.sliding_window, 17);
  EXPECT_THAT(needs.features, IsEmpty());
}

TEST(Blocks, OfDifferentShapesNeedThatFeature) {
  Transformer model;
  model.add(AttentionBlock({.heads = 4, .kv_heads = 2, .head_dim = 8}));
  model.add(AttentionBlock({.heads = 4, .kv_heads = 1, .head_dim = 16}));
  EXPECT_THAT(model.needs.state.layers, ElementsAre(LayerShape{2, 8}, LayerShape{1, 16}));
  EXPECT_THAT(model.needs.features, ElementsAre(Feature::kMixedLayers));
  EXPECT_THROW(model.needs.state.common_layer(), InputError);
}

TEST(Blocks, OfAHybridKeepKeysInSomeLayersAndAStateInTheRest) {
  const Needs needs = needs_of(R"({"model_type": "qwen3_5", "text_config": {"vocab_size": 9,
      "hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 24,
      "num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16}})");
  EXPECT_EQ(needs.state.layers, std::vector(6, LayerShape{2, 256}));
  EXPECT_EQ(needs.state.snapshot_floats(), 18 * (16 * 128 * 128 + 3 * 6144));
  EXPECT_EQ(*needs.features.begin(), Feature::kRecurrence);  // A device names the first it lacks.
}

TEST(SettingsHash, OnlyTheOrderWithinANameCounts) {
  const auto hash_of = [](std::initializer_list<std::pair<const char*, double>> notes) {
    SettingsHash settings;
    for (const auto& [name, value] : notes) settings.note(name, value);
    return settings.value();
  };
  const std::uint64_t hash = hash_of({{"epsilon", 1}, {"window", 0}, {"window", 9}, {"new", 2}});
  EXPECT_EQ(hash, hash_of({{"new", 2}, {"window", 0}, {"epsilon", 1}, {"window", 9}}));
  EXPECT_NE(hash, hash_of({{"epsilon", 1}, {"window", 9}, {"window", 0}, {"new", 2}}));
  EXPECT_NE(hash, hash_of({{"epsilon", 1}, {"window", 0}, {"window", 9}, {"new", 3}}));
}

}  // namespace
}  // namespace kvfork
