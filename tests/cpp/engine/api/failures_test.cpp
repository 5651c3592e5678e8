// Numbers, models and budgets that the engine cannot work with, and what it leaves standing.
#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "engine/fixture.h"

namespace kvfork::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Failures : public EngineTest {
 protected:
  // A GPT-2 whose weights are finite, but overflow for one row of an embedding table.
  void overflow_at(const std::string& name, std::size_t row) {
    tiny = TinyModel::gpt2();
    tiny.tensors["lm_head.weight"] = tiny.tensors.at("transformer.wte.weight");
    tiny.config["tie_word_embeddings"] = "false";
    TinyModel::Tensor& table = tiny.tensors.at(name);
    std::fill_n(&table.values[row * table.shape[1]], table.shape[1], 3e38F);
  }
};

TEST_F(Failures, ARequestThatOverflowsFailsAloneAndStoresNothing) {
  constexpr Token kPoison = 7;
  overflow_at("transformer.wte.weight", kPoison);
  Model model = load();
  const std::vector<Token> shared_start(40, 2);
  const ScoreRequest bad = {.prompt = {joined(shared_start, {1, kPoison, 3, 4})}};
  EXPECT_THAT(rethrowing(model.score({bad})[0].error),
              ThrowsMessage<ModelError>(HasSubstr("infinite or NaN")));
  EXPECT_EQ(model.stats().kv_bytes, 0U);

  // The good requests are planned on top of the bad one's slots, and in a copy of its page.
  const ScoreRequest shorter = {.prompt = {joined(shared_start, {1, 8})}, .first = 1};
  const ScoreRequest longer = {.prompt = {joined(shared_start, {1, 8, 9, 9})}, .first = 1};
  const std::vector<Score> scores = model.score({bad, shorter, longer, bad});
  EXPECT_TRUE(scores[0].error && scores[3].error);
  ASSERT_FALSE(scores[1].error || scores[2].error);
  EXPECT_EQ(scores[1].logprobs, load().score({shorter})[0].logprobs);
  EXPECT_EQ(scores[2].logprobs, load().score({longer})[0].logprobs);

  EXPECT_THROW(model.branch({shared_start}, {{3, {4}}, {9, {4, kPoison}}}), ModelError);
  const std::vector<float> huge(model.info().hidden_size, 3e38F);
  EXPECT_THROW(model.prefix_from_embeddings(huge), ModelError);
  EXPECT_EQ(model.stats().held_kv_bytes, 0U);
}

TEST_F(Failures, AGuessThatOverflowsCostsItsRequestNoToken) {
  overflow_at("transformer.wpe.weight", 30);
  Model model = load();
  GenerationRequest request = continuing({{3, 3, 3}}, 50);
  request.sampling.allow = {3};
  GenerationStream stream = model.start({request, continuing({{1}}, 25)});
  const std::vector<Generation> outputs = drain(stream, 2);

  EXPECT_GT(model.stats().accepted_tokens, 0U);
  EXPECT_EQ(outputs[0].tokens.size(), 28U);
  EXPECT_THAT(rethrowing(outputs[0].error), ThrowsMessage<ModelError>(HasSubstr("30 to 30")));
  expect_as_alone(outputs[1], continuing({{1}}, 25));
}

TEST_F(Failures, RefusesNumbersThatAreNotFinite) {
  Model model = load();
  std::vector<float> embeddings(3 * model.info().hidden_size, 0.5F);
  embeddings.back() = std::numeric_limits<float>::quiet_NaN();
  EXPECT_THAT([&] { model.prefix_from_embeddings(embeddings); },
              ThrowsMessage<InputError>(HasSubstr("Embedding 2")));
  EXPECT_EQ(model.stats().kv_bytes, 0U);

  const std::string name = "model.layers.1.mlp.up_proj";
  tiny.tensors.at(name + ".weight").values[5] = std::numeric_limits<float>::infinity();
  EXPECT_THAT([&] { load(); }, ThrowsMessage<ModelError>(HasSubstr(name)));
}

TEST_F(Failures, RefusesModelsThatItCannotRun) {
  const auto expect_refusal = [&](const char* key, const char* value, const char* cause) {
    tiny = TinyModel::llama();
    tiny.config[key] = value;
    EXPECT_THAT([&] { load(); }, ThrowsMessage<ModelError>(HasSubstr(cause)));
  };
  expect_refusal("model_type", R"("bert")", "bert");
  expect_refusal("rope_scaling", R"({"rope_type": "axial", "factor": 2.0})", "axial");
  expect_refusal("intermediate_size", "64", "model.layers.0.mlp.gate_proj.weight");
  expect_refusal("num_hidden_layers", "3", "model.layers.2.");
  expect_refusal("num_key_value_heads", "3", "heads");
}

TEST_F(Failures, ABudgetThatIsTooSmallIsNamed) {
  const auto names_the_way_out = ThrowsMessage<OutOfMemory>(HasSubstr("Raise memory"));
  EXPECT_THAT([&] { load({.memory = 100}); }, names_the_way_out);

  Model model = load_with_pages(4);
  EXPECT_THAT([&] { model.prefix({random_tokens(4 * kPageTokens + 1, 1)}); }, names_the_way_out);
  const Prefix held = model.prefix({random_tokens(2 * kPageTokens, 1)});
  EXPECT_THAT([&] { model.prefix({random_tokens(2 * kPageTokens + 1, 2)}); }, names_the_way_out);

  // A request that outgrows the budget keeps its output, and fails alone.
  const GenerationRequest fitting = continuing({{4}}, 2 * kPageTokens);
  GenerationStream stream = model.start({long_request(), fitting});
  const std::vector<Generation> outputs = drain(stream, 2);
  EXPECT_THAT(rethrowing(outputs[0].error), names_the_way_out);
  EXPECT_EQ(outputs[0].tokens.size(), 2 * kPageTokens - 2);
  expect_as_alone(outputs[1], fitting);

  held.release();
  EXPECT_EQ(model.prefix({random_tokens(4 * kPageTokens, 2)}).size(), 4 * kPageTokens);
}

}  // namespace
}  // namespace kvfork::testing
