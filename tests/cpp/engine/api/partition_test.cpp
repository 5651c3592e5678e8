#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "kvfork/kvfork.h"
#include "support/tiny_model.h"

namespace kvfork::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class PartitionTest : public ::testing::Test {
 protected:
  PartitionTest() { TinyModel::gpt2().write(folder / "model"); }

  Model load(ModelOptions options = {}) const {
    options.threads = 2;
    return Model(folder / "model", options);
  }

  TempFolder folder;
  std::vector<Token> text = random_tokens(100, 1);
  GenerationRequest request = {.prompt = {text}, .max_new_tokens = 5, .ignore_eos = true};
};

TEST_F(PartitionTest, WorkIsReusedUnderItsOwnNameAlone) {
  Model model = load();
  const Generation plain = model.generate({request})[0];
  for (const char* name : {"a", "b"}) {
    const Generation cold = model.partition(name).generate({request})[0];
    EXPECT_EQ(cold.cached_tokens, 0U);
    EXPECT_EQ(cold.tokens, plain.tokens);
    EXPECT_EQ(cold.logprobs, plain.logprobs);
  }
  EXPECT_EQ(model.partition("c").partition("a").generate({request})[0].cached_tokens, text.size());
  EXPECT_EQ(model.partition("d").score({{.prompt = {text}}})[0].cached_tokens, 0U);
}

TEST_F(PartitionTest, ALoadedPrefixJoinsOnlyThePartitionThatLoadsIt) {
  load().prefix({text}).save(folder / "saved.kvf");
  Model model = load();
  Model view = model.partition("a");
  const Prefix loaded = view.load_prefix(folder / "saved.kvf");
  EXPECT_EQ(model.generate({request})[0].cached_tokens, 0U);
  EXPECT_EQ(view.generate({request})[0].cached_tokens, text.size());

  const GenerationRequest after = {.prompt = {{1}, loaded}, .max_new_tokens = 1};
  EXPECT_EQ(model.partition("a").generate({after})[0].cached_tokens, text.size());
  EXPECT_THAT([&] { model.generate({after}); },
              ThrowsMessage<PrefixError>(HasSubstr("another partition")));
}

TEST_F(PartitionTest, StoredFilesServeTheirOwnPartitionInALaterRun) {
  const ModelOptions options = {.store = folder / "store"};
  load(options).partition("a").prefix({text});
  Model model = load(options);
  EXPECT_EQ(model.partition("b").prefix({text}).cached_tokens(), 0U);
  EXPECT_EQ(model.prefix({text}).cached_tokens(), 0U);
  EXPECT_EQ(model.partition("a").prefix({text}).cached_tokens(), text.size());
  EXPECT_EQ(list_store(folder / "store").size(), 3U);
  EXPECT_THAT(model.take_warnings(), ::testing::IsEmpty());
}

TEST_F(PartitionTest, AViewKeepsTheModelOpenAndClosesAllOfIt) {
  Model view = load().partition("a");
  Model other = view.partition("b");
  EXPECT_EQ(view.generate({request})[0].tokens.size(), 5U);
  EXPECT_THROW(view.partition(""), InputError);
  other.close();
  EXPECT_THAT([&] { view.generate({request}); }, ThrowsMessage<Error>(HasSubstr("closed")));
}

}  // namespace
}  // namespace kvfork::testing
