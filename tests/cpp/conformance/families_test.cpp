// The code paths of a family give the same bits, on any processor of either architecture.
#include <gtest/gtest.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "conformance/harness/result_bits.h"
#include "conformance/harness/target.h"
#include "support/gguf_writer.h"
#include "support/tiny_families.h"

namespace kvfork::testing {
namespace {

// By numerics and dtype. A change that is meant to alter bits raises kNumerics, and pins anew.
using Pins = std::map<std::pair<std::string, std::string>, std::string>;
const Pins kPins = {
    {{"fma-3", "float32"}, "f04fe0410834f8ef"},     {{"fma-3", "bfloat16"}, "2419ccf67b93190c"},
    {{"fma-3", "int8"}, "02fb2c4f12cf46f5"},        {{"amx-3", "bfloat16"}, "abaf344a24f8af94"},
    {{"amx-3", "int8"}, "b0c8c7dcd11eb061"},        {{"bfdot-3", "bfloat16"}, "7e5a87be6cccacf6"},
    {{"bfdot-3", "int8"}, "4e1664ec283d7b95"},      {{"scalar-3", "float32"}, "66b0c9c92fd58b09"},
    {{"scalar-3", "bfloat16"}, "ebae4cda97aee04d"}, {{"scalar-3", "int8"}, "0cbffb2ffdf96187"},
};
const Pins kPinsOfOtherBlocks = {
    {{"fma-3", "float32"}, "595f7b83c6321896"},     {{"fma-3", "bfloat16"}, "97946c9036f41fe6"},
    {{"fma-3", "int8"}, "4eb67d9cecbcf7b2"},        {{"amx-3", "bfloat16"}, "2d5dbefa96bd6e46"},
    {{"amx-3", "int8"}, "b8c013526ffadab7"},        {{"bfdot-3", "bfloat16"}, "14e7b5dd36f80a44"},
    {{"bfdot-3", "int8"}, "4e05848be43e5da2"},      {{"scalar-3", "float32"}, "65fa7b847ad24683"},
    {{"scalar-3", "bfloat16"}, "160d814a588bb86d"}, {{"scalar-3", "int8"}, "b3e80428f2cb4bb4"},
};
const Pins kPinsOfQuantisedWeights = {
    {{"fma-3", "float32"}, "e298d4cd10629db9"},     {{"fma-3", "bfloat16"}, "3b38c680a61faefb"},
    {{"fma-3", "int8"}, "a46f37c82da687ae"},        {{"amx-3", "bfloat16"}, "0f30136a11306c12"},
    {{"amx-3", "int8"}, "48dc4265d969df7f"},        {{"bfdot-3", "bfloat16"}, "7d07692aebfbb0ff"},
    {{"bfdot-3", "int8"}, "b7904e6549374eec"},      {{"scalar-3", "float32"}, "022f1f74d0aa6823"},
    {{"scalar-3", "bfloat16"}, "acdf08574e638f6c"}, {{"scalar-3", "int8"}, "7d89f03fb944fe9f"},
};

class Families : public TargetTest {
 protected:
  void SetUp() override {
    if (target().isa.empty()) GTEST_SKIP() << "A card is a family of its own.";
  }

  // A standard library's distributions are its own, so the weights are drawn again.
  std::filesystem::path write(TinyModel model) {
    for (auto& [name, tensor] : model.tensors) {
      auto& [shape, values] = tensor;
      values = dice.floats(values.size(), 0.25F, shape.size() == 1 ? 1 : 0);
    }
    const auto path = folder / std::to_string(dice.seed());
    model.write(path);
    return path;
  }

  void expect_pinned(const std::vector<std::filesystem::path>& models, const Pins& pins,
                     const Target& on = target()) const {
    Bits bits;
    std::string numerics;
    for (const std::filesystem::path& path : models) {
      Model model(path, on.options());
      numerics = model.info().numerics;
      append(bits, hidden_of(model.prefix(text), model.info()));
      append(bits, std::span(model.score({{.prompt = text}})[0].logprobs).subspan(1));
      append(bits, model.generate({{.prompt = text,
                                    .max_new_tokens = 8,
                                    .ignore_eos = true,
                                    .sampling = {.temperature = 1, .top_p = 0.9, .seed = 1}}})[0]);
    }
    EXPECT_EQ(to_hex(hash64(std::as_bytes(std::span(bits)))), pins.at({numerics, target().dtype}))
        << numerics << " " << target().dtype;
  }

  TempFolder folder;
  const Prompt text = {random_tokens(300, 1)};  // More than a segment.
};

TEST_P(Families, EveryPathHasThePinnedBits) {
  expect_pinned(
      {write(TinyModel::gpt2()), write(TinyModel::gpt_neox()), write(TinyModel::mistral())}, kPins);
}

TEST_P(Families, EveryPathHasThemWithExpertsAndRecurrentStatesToo) {
  std::vector<std::filesystem::path> models;
  for (const TinyModel& tiny : TinyFamily::all()) {
    tiny.write(models.emplace_back(folder / std::to_string(dice.seed())));
  }
  expect_pinned(models, kPinsOfOtherBlocks);
}

TEST_P(Families, EveryPathHasThemWithQuantisedWeightsToo) {
  write_file(folder / "model", GgufWriter::llama().bytes());
  expect_pinned({folder / "model"}, kPinsOfQuantisedWeights, target().for_quantised());
}

TEST_P(Families, AFileAnswersForPlainTokensOnEveryPathOfItsFamilyAndNoOther) {
  const std::filesystem::path source = write(TinyModel::llama());
  const Prompt start = {random_tokens(40, 1)};
  Model writer(source, target().options());
  writer.prefix(start).save(folder / "text.kvf");
  for (const Target& other : targets()) {
    if (other.isa.empty() || other.dtype != target().dtype) continue;
    const ForcedIsa isa(other.isa);
    Model reader(source, other.options());
    const Prefix loaded = reader.load_prefix(folder / "text.kvf");
    const bool is_kin = reader.info().numerics == writer.info().numerics;
    EXPECT_EQ(reader.prefix(start).cached_tokens(), is_kin ? loaded.size() : 0) << other.name();
  }
}

KVFORK_ON_EVERY_TARGET(Families);

}  // namespace
}  // namespace kvfork::testing
