// Each dense family on a card, against the processor in the same dtype.
#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "base/text.h"
#include "conformance/harness/target.h"
#include "kvfork/kvfork.h"
#include "support/tiny_families.h"

namespace kvfork::testing {
namespace {

// The tiny Llama, made over into another family.
class Kin : public TinyModel {
 public:
  static constexpr std::size_t kWidth = 40;

  explicit Kin(const char* type, const std::map<std::string, std::string>& settings = {})
      : TinyModel(llama()) {
    config["model_type"] = concat("\"", type, "\"");
    config["head_dim"] = "10";
    for (const auto& [key, value] : settings) config[key] = value;
  }

  Kin& norms(const std::map<std::string, std::size_t>& widths) {
    for (const auto& [name, width] : widths) put(name + ".weight", {width}, 0.3F, 0.7F);
    return *this;
  }
  Kin& linear(const std::string& name, std::size_t outputs, std::size_t inputs = kWidth) {
    put(name + ".weight", {outputs, inputs}, spread_for(inputs), 0);
    return *this;
  }
  Kin& without(const char* part) {
    std::erase_if(tensors,
                  [&](const auto& named) { return named.first.find(part) != std::string::npos; });
    return *this;
  }

  static Kin gemma(const char* type) {
    Kin model(type, {{"sliding_window", "45"},
                     {"sliding_window_pattern", "2"},
                     {"query_pre_attn_scalar", "40"},
                     {"tie_word_embeddings", "false"}});
    return model.norms(
        {{"pre_feedforward_layernorm", kWidth}, {"post_feedforward_layernorm", kWidth}});
  }
  static Kin olmo(const char* type) {
    return Kin(type, {{"sliding_window", "45"}})
        .without("input_layernorm")
        .norms({{"post_feedforward_layernorm", kWidth},
                {"self_attn.q_norm", kWidth},
                {"self_attn.k_norm", 20}});
  }
  static Kin granite(const char* type) {
    return Kin(type, {{"embedding_multiplier", "3"},
                      {"attention_multiplier", "0.2"},
                      {"residual_multiplier", "0.4"},
                      {"logits_scaling", "2"}});
  }

  // With narrower embeddings, its norms follow the residual sums, as OPT-350m's do.
  static Kin opt(std::size_t embedded) {
    Kin model("opt", {{"ffn_dim", "56"},
                      {"word_embed_proj_dim", std::to_string(embedded)},
                      {"do_layer_norm_before", embedded == kWidth ? "true" : "false"}});
    model.tensors.clear();
    const auto module = [&](const std::string& name, const std::vector<std::size_t>& shape) {
      model.add(concat("model.decoder.", name, ".weight"), shape, 0.25F, shape.size() == 1 ? 1 : 0);
      if (name.find("layer") == std::string::npos) return;
      model.add(concat("model.decoder.", name, ".bias"), {shape[0]}, 0.1F);
    };
    module("embed_tokens", {kVocabSize, embedded});
    module("embed_positions", {kContextLength + 2, kWidth});
    for (const std::string at : {"layers.0.", "layers.1."}) {
      for (const char* name : {"q", "k", "v", "out"}) {
        module(concat(at, "self_attn.", name, "_proj"), {kWidth, kWidth});
      }
      module(at + "self_attn_layer_norm", {kWidth});
      module(at + "fc1", {56, kWidth});
      module(at + "fc2", {kWidth, 56});
      module(at + "final_layer_norm", {kWidth});
    }
    if (embedded == kWidth) {
      module("final_layer_norm", {kWidth});
    } else {
      module("project_in", {kWidth, embedded});
      module("project_out", {embedded, kWidth});
    }
    return model;
  }

 private:
  void put(const std::string& name, const std::vector<std::size_t>& shape, float spread,
           float mean) {
    for (const int layer : {0, 1})
      add(concat("model.layers.", layer, ".", name), shape, spread, mean);
  }
};

class DenseFamilies : public TargetTest {
 protected:
  using Readings = std::map<std::string, std::vector<float>>;

  void SetUp() override {
    if (target().device == "cpu") GTEST_SKIP() << "The oracle tests hold the processor's families.";
  }

  static Readings read(Model model) {
    const Prompt text = {random_tokens(70, 1)};  // Longer than a window of 45.
    Readings readings;
    HiddenRequest request = {
        text, std::vector<std::size_t>(model.info().layers + 1), {{0, 1}, {33, 34}, {60, 70}}};
    std::iota(request.layers.begin(), request.layers.end(), 0);
    const Hidden hidden = model.hidden({request}).front();
    for (const std::size_t layer : request.layers) {
      readings[concat("states after ", layer, " layers")] = hidden.layers.at(layer);
    }
    readings["scores"] = model.score({{.prompt = text, .first = 1}}).front().logprobs;
    readings["the logit lens"] =
        model.score({{.prompt = text, .first = 1, .layer = 1}}).front().logprobs;

    const Branches branches = model.branch(text, {{0, {5}}, {31, {6}}, {62, {7, 8, 9}}});
    const std::vector<std::size_t> rows = {2, 1};
    const std::vector<Token> tokens = {82, 0, 40};
    readings["candidates"].assign(branches.hidden().begin(), branches.hidden().end());
    readings["some logits"].resize(rows.size() * tokens.size());
    branches.next_logits(rows, tokens, readings["some logits"]);
    return readings;
  }

  static void expect_as_on_the_processor(const TinyModel& tiny) {
    const TempFolder folder;
    tiny.write(folder.path());
    ModelOptions options = target().options();
    const Readings got = read(Model(folder.path(), options));
    options.device = "cpu";
    for (const auto& [what, expected] : read(Model(folder.path(), options))) {
      ASSERT_FALSE(expected.empty()) << what;
      // In bfloat16, sums in another order now and then round the other way.
      const double share = target().dtype == "float32" ? 5e-5 : 0x1p-5;
      const float largest =
          std::abs(std::ranges::max(expected, {}, [](float x) { return std::abs(x); }));
      const auto is_near = ::testing::FloatNear(static_cast<float>(share * largest));
      EXPECT_THAT(got.at(what), ::testing::Pointwise(is_near, expected)) << what;
    }
  }
};

TEST_P(DenseFamilies, Gpt2) { expect_as_on_the_processor(TinyModel::gpt2()); }
TEST_P(DenseFamilies, GptNeoX) { expect_as_on_the_processor(TinyModel::gpt_neox()); }
TEST_P(DenseFamilies, Llama) { expect_as_on_the_processor(TinyModel::llama()); }
TEST_P(DenseFamilies, Mistral) { expect_as_on_the_processor(TinyModel::mistral()); }
TEST_P(DenseFamilies, Qwen2) { expect_as_on_the_processor(TinyModel::qwen2()); }
TEST_P(DenseFamilies, Qwen3) { expect_as_on_the_processor(TinyModel::qwen3()); }
TEST_P(DenseFamilies, Gemma4) { expect_as_on_the_processor(TinyFamily::gemma4()); }
TEST_P(DenseFamilies, Granite) { expect_as_on_the_processor(Kin::granite("granite")); }
TEST_P(DenseFamilies, Olmo2) { expect_as_on_the_processor(Kin::olmo("olmo2")); }
TEST_P(DenseFamilies, Olmo3) { expect_as_on_the_processor(Kin::olmo("olmo3")); }
TEST_P(DenseFamilies, Opt) { expect_as_on_the_processor(Kin::opt(Kin::kWidth)); }
TEST_P(DenseFamilies, OptWithNarrowEmbeddings) { expect_as_on_the_processor(Kin::opt(24)); }

TEST_P(DenseFamilies, SmolLm3) {
  expect_as_on_the_processor(Kin("smollm3", {{"no_rope_layers", "[1, 0]"}}));
}

TEST_P(DenseFamilies, LlamaWithYarn) {
  expect_as_on_the_processor(Kin("llama", {{"rope_scaling", R"({"rope_type": "yarn", "factor": 8,
      "original_max_position_embeddings": 96})"}}));
}

TEST_P(DenseFamilies, Phi3WithLongRope) {
  Kin model("phi3", {{"original_max_position_embeddings", "96"},
                     {"rope_scaling", R"({"type": "longrope", "short_factor": [1, 1, 1, 2, 2],
                         "long_factor": [1, 2, 3, 4, 8]})"}});
  model.without("self_attn.q").without("self_attn.k").without("self_attn.v");
  model.without("gate_proj").without("up_proj");
  expect_as_on_the_processor(
      model.linear("self_attn.qkv_proj", 80).linear("mlp.gate_up_proj", 112));
}

TEST_P(DenseFamilies, Gemma2) {
  Kin model = Kin::gemma("gemma2");
  model.config["attn_logit_softcapping"] = "1.5";  // Low enough to bite.
  model.config["final_logit_softcapping"] = "2";
  expect_as_on_the_processor(model);
}

TEST_P(DenseFamilies, Gemma3) {
  expect_as_on_the_processor(
      Kin::gemma("gemma3_text").norms({{"self_attn.q_norm", 10}, {"self_attn.k_norm", 10}}));
}

TEST_P(DenseFamilies, Granite4) {
  Kin model = Kin::granite("granitemoehybrid");
  model.config.insert({{"num_local_experts", "0"},
                       {"layer_types", R"(["attention", "attention"])"},
                       {"shared_intermediate_size", "56"}});
  model.without(".mlp.").linear("shared_mlp.input_linear", 112);
  expect_as_on_the_processor(model.linear("shared_mlp.output_linear", Kin::kWidth, 56));
}

KVFORK_ON_EVERY_TARGET(DenseFamilies);

}  // namespace
}  // namespace kvfork::testing
