// Whole models through the public interface, against the processor's scalar path in the same dtype.
// That path is itself held to transformers by the oracle tests.
#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/text.h"
#include "conformance/harness/table.h"
#include "conformance/harness/target.h"
#include "kvfork/kvfork.h"
#include "support/tiny_model.h"

namespace kvfork::testing {
namespace {

using Numbers = std::vector<float>;

Numbers logprobs_after(Model& model, const std::optional<Prefix>& prefix,
                       const std::vector<Token>& tokens) {
  const Score score = model.score({{.prompt = {tokens, prefix}, .first = 1}}).front();
  if (score.error) std::rethrow_exception(score.error);
  return score.logprobs;
}

Numbers all_of(const Branches& branches) {
  constexpr std::array<std::size_t, 2> kRows = {2, 0};
  constexpr std::array<Token, 3> kTokens = {82, 0, 40};
  Numbers numbers(kRows.size() * (kTokens.size() + TinyModel::kVocabSize));
  branches.next_logits(kRows, kTokens, std::span(numbers).first(kRows.size() * kTokens.size()));
  branches.next_logprobs(kRows, {}, std::span(numbers).subspan(kRows.size() * kTokens.size()));
  for (const std::span<const float> part : {branches.logprobs(), branches.hidden()}) {
    numbers.insert(numbers.end(), part.begin(), part.end());
  }
  return numbers;
}

class Models : public TargetTest {
 protected:
  Models() { TinyModel::qwen3().write(folder_ / "model"); }

  void choose(const TinyModel& model) const { model.write(folder_ / "model"); }
  std::filesystem::path file(const char* name) const { return folder_ / name; }

  Model open(ModelOptions options = target().options()) const {
    options.memory = 16 << 20;
    return Model(folder_ / "model", options);
  }
  Model open_scalar(ModelOptions options = target().options()) const {
    const ForcedIsa isa("scalar");
    options.device = "cpu";
    return open(options);
  }

  // The numbers are of the order of one. In float32 two backends differ by the order of their
  // sums, some hundred roundings over two layers. In the narrow dtypes that now and then tips a
  // rounding the other way, so they differ by a few steps of the format: of 2^-8, or in int8 of
  // 1/127 of a peak that is several times a typical number.
  static double tolerance() {
    if (target().dtype == "float32") return 256 * 0x1p-24;
    return target().dtype == "bfloat16" ? 8 * 0x1p-8 : 16.0 / 127;
  }

  static ::testing::AssertionResult agree(std::span<const float> ours,
                                          std::span<const float> theirs) {
    if (ours.empty() || ours.size() != theirs.size()) {
      return ::testing::AssertionFailure() << ours.size() << " numbers against " << theirs.size();
    }
    for (std::size_t i = 0; i < ours.size(); ++i) {
      if (std::abs(ours[i] - theirs[i]) <= tolerance() * (1 + std::abs(theirs[i]))) continue;
      return ::testing::AssertionFailure() << ours[i] << " against " << theirs[i] << " at " << i;
    }
    return ::testing::AssertionSuccess();
  }

  // Its tensors are random.
  std::filesystem::path adapter(const std::string& settings,
                                const std::map<std::string, std::vector<std::size_t>>& shapes) {
    const std::filesystem::path folder = folder_ / "adapter";
    std::filesystem::create_directory(folder);
    write_file(folder / "adapter_config.json", concat("{", settings, "}"));
    SafetensorsWriter writer;
    for (const auto& [name, shape] : shapes) {
      writer.add(name, shape, dice.floats(shape[0] * shape[1], 0.5F));
    }
    writer.write(folder / "adapter_model.safetensors");
    return folder;
  }

  const std::vector<Token> text = random_tokens(90, 1);  // Longer than any window.
  const std::vector<Token> question = random_tokens(9, 2);

 private:
  TempFolder folder_;
};

TEST_P(Models, EveryFamilyReadsScoresBranchesAndGenerates) {
  for (const TinyModel& family : {TinyModel::gpt2(), TinyModel::llama(), TinyModel::mistral(),
                                  TinyModel::qwen2(), TinyModel::qwen3(), TinyModel::gpt_neox()}) {
    SCOPED_TRACE(family.config.at("model_type"));
    choose(family);
    Model ours = open();
    Model scalar = open_scalar();
    const Prefix our_text = ours.prefix({text});
    const Prefix their_text = scalar.prefix({text});
    const ModelInfo& info = scalar.info();
    EXPECT_EQ(ours.info().fingerprint, info.fingerprint);
    EXPECT_TRUE(agree(keys_values_of(our_text, info), keys_values_of(their_text, info)));
    EXPECT_TRUE(agree(hidden_of(our_text, info), hidden_of(their_text, info)));
    EXPECT_TRUE(agree(logprobs_after(ours, our_text, question),
                      logprobs_after(scalar, their_text, question)));

    const std::vector<Candidate> candidates = {{0, {5}}, {31, {6}}, {61, {7, 8, 9}}, {89, {10}}};
    EXPECT_TRUE(
        agree(all_of(ours.branch({text}, candidates)), all_of(scalar.branch({text}, candidates))));

    // Near ties may fall either way, so the scalar path scores what this one drew.
    const GenerationRequest greedy = {{question, our_text}, 5, 0, true};
    GenerationRequest sampled = greedy;
    sampled.sampling = {.temperature = 1, .seed = 1};
    for (const Generation& row : ours.generate({greedy, sampled})) {
      const ScoreRequest request = {.prompt = {joined(question, row.tokens), their_text},
                                    .first = question.size(),
                                    .top_logprobs = 1};
      const Score score = scalar.score({request}).front();
      EXPECT_TRUE(agree(row.logprobs, score.logprobs));
      Numbers best;
      for (const auto& top : score.top_logprobs) best.push_back(top.front().logprob);
      EXPECT_TRUE(row.row > 0 || agree(row.logprobs, best));
    }
  }
}

TEST_P(Models, GoOnFromLearnedAndImportedPrefixes) {
  constexpr std::size_t kLength = 35;
  Model ours = open();
  Model scalar = open_scalar();
  const ModelInfo& info = scalar.info();
  const std::size_t keys = info.kv_heads * info.head_dim;
  const auto expect_agreement = [&](const auto& make) {
    EXPECT_TRUE(agree(logprobs_after(ours, make(ours), question),
                      logprobs_after(scalar, make(scalar), question)));
  };

  for (const auto& [type, width] :
       {std::pair{"PROMPT_TUNING", info.hidden_size}, {"PREFIX_TUNING", 2 * info.layers * keys}}) {
    SCOPED_TRACE(type);
    const std::string settings =
        concat(R"("peft_type": ")", type, R"(", "num_virtual_tokens": )", kLength,
               R"(, "num_layers": 2, "num_attention_heads": 1, "token_dim": )", keys);
    const std::filesystem::path folder =
        adapter(settings, {{"prompt_embeddings", {kLength, width}}});
    expect_agreement([&](Model& model) { return model.load_learned_prefix(folder); });
  }

  const Table states = random_table(dice, 4, kLength * keys);
  const std::array<LayerKeysValues, 2> layers = {{{states[0], states[1]}, {states[2], states[3]}}};
  expect_agreement([&](Model& model) { return model.import_prefix(layers, kLength); });
}

TEST_P(Models, MergeALoraAdapter) {
  const std::string layer = "base_model.model.model.layers.1.";
  ModelOptions options = target().options();
  options.adapter = adapter(R"("peft_type": "LORA", "r": 2, "lora_alpha": 2)",
                            {{layer + "self_attn.v_proj.lora_A.weight", {2, 44}},
                             {layer + "self_attn.v_proj.lora_B.weight", {24, 2}},
                             {layer + "mlp.up_proj.lora_A.weight", {2, 44}},
                             {layer + "mlp.up_proj.lora_B.weight", {56, 2}}});
  Model ours = open(options);
  Model scalar = open_scalar(options);
  Model plain = open_scalar();
  const Numbers merged = logprobs_after(ours, {}, text);
  EXPECT_TRUE(agree(merged, logprobs_after(scalar, {}, text)));
  EXPECT_FALSE(agree(merged, logprobs_after(plain, {}, text)));
}

TEST_P(Models, FindTheirOwnWorkInTheStore) {
  ModelOptions options = target().options();
  options.store = file("store");
  std::array<Bits, 2> answers;
  for (const std::size_t run : {0, 1}) {
    Model model = open(options);
    const Prefix document = model.prefix({text});
    EXPECT_EQ(document.cached_tokens(), run * text.size());
    answers[run] = bits_of(logprobs_after(model, document, question));
  }
  EXPECT_EQ(answers[0], answers[1]);
}

// Another backend's file serves as a prefix, but its bits never answer for plain tokens.
TEST_P(Models, ExchangeFilesWithTheProcessor) {
  for (const bool is_outward : {false, true}) {
    Model writer = is_outward ? open() : open_scalar();
    Model reader = is_outward ? open_scalar() : open();
    const ModelInfo& info = reader.info();
    const Prefix saved = writer.prefix({text});
    saved.save(file("text.kvf"));
    const Prefix loaded = reader.load_prefix(file("text.kvf"));
    EXPECT_EQ(bits_of(keys_values_of(loaded, info)), bits_of(keys_values_of(saved, info)));
    EXPECT_EQ(bits_of(hidden_of(loaded, info)), bits_of(hidden_of(saved, info)));
    EXPECT_TRUE(
        agree(logprobs_after(reader, loaded, question), logprobs_after(writer, saved, question)));
    EXPECT_EQ(reader.prefix({text}).cached_tokens(), target().isa == "scalar" ? text.size() : 0);
  }
}

KVFORK_ON_EVERY_TARGET(Models);

}  // namespace
}  // namespace kvfork::testing
