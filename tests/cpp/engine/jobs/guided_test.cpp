// Requests whose caller hands them a mask for each token, and requests that come whole.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/page.h"
#include "kvfork/kvfork.h"
#include "support/tiny_model.h"

namespace kvfork::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr std::chrono::seconds kLongWait{60};

// A grammar: a third of the vocabulary, chosen by the token before.
std::vector<Token> allowed_after(Token last) {
  std::vector<Token> tokens;
  for (Token token = 1 + last % 3; token < TinyModel::kVocabSize; token += 3)
    tokens.push_back(token);
  return tokens;
}

TokenMask mask_of(const std::vector<Token>& tokens) {
  std::vector<std::uint32_t> words((TinyModel::kVocabSize + 31) / 32);
  for (const Token token : tokens) words[token / 32] |= 1U << (token % 32);
  return std::make_shared<const std::vector<std::uint32_t>>(std::move(words));
}

GenerationRequest guided(const std::vector<Token>& prompt, std::size_t new_tokens) {
  return {.prompt = {prompt},
          .max_new_tokens = new_tokens,
          .mask = mask_of(allowed_after(prompt.back()))};
}

// With `lag`, every mask comes after the step that could have used it.
std::vector<Generation> follow(Model& model, GenerationStream& stream, std::size_t count,
                               bool lag) {
  std::vector<Generation> outputs(count);
  while (!stream.done()) {
    const std::vector<Generation> parts = stream.poll(kLongWait);
    for (int step = 0; lag && step < 2; ++step) model.stats();
    for (const Generation& part : parts) {
      if (part.error) std::rethrow_exception(part.error);
      EXPECT_EQ(part.tokens.size(), 1U);
      outputs[part.row].tokens.push_back(part.tokens.at(0));
      outputs[part.row].logprobs.push_back(part.logprobs.at(0));
      stream.guide(part.row, mask_of(allowed_after(part.tokens[0])));
    }
  }
  return outputs;
}

class GuidedTest : public ::testing::Test {
 protected:
  GuidedTest() { TinyModel::gpt2().write(folder / "model"); }

  Model load() const { return Model(folder / "model", {.threads = 2}); }
  Model load_with_pages(std::size_t pages) const {
    Model roomy = load();
    return Model(folder / "model", {.threads = 2, .memory = pages * page_bytes(roomy)});
  }

  // The same request without masks: one call for each token, with the mask's ids as `allow`.
  void expect_as_allowed(const Generation& output, const GenerationRequest& request) const {
    Model model = load();
    std::vector<Token> text = request.prompt.tokens;
    ASSERT_EQ(output.tokens.size(), request.max_new_tokens);
    for (std::size_t i = 0; i < output.tokens.size(); ++i) {
      const Generation next =
          model.generate({{.prompt = {text},
                           .max_new_tokens = 1,
                           .sampling = {.allow = allowed_after(text.back())}}})[0];
      ASSERT_EQ(output.tokens[i], next.tokens[0]);
      ASSERT_EQ(output.logprobs[i], next.logprobs[0]);
      text.push_back(next.tokens[0]);
    }
  }

  TempFolder folder;
};

TEST_F(GuidedTest, APromptOrALateMaskGivesTheSameBitsAndComputesNothingTwice) {
  for (const bool lag : {false, true}) {
    Model model = load();
    const GenerationRequest request = guided(random_tokens(20, 1), 40);
    GenerationStream stream = model.start({request});
    expect_as_allowed(follow(model, stream, 1, lag)[0], request);
    EXPECT_EQ(model.stats().computed_tokens, 20U + 39U);
    EXPECT_EQ(model.stats().drafted_tokens, 0U);
  }
}

TEST_F(GuidedTest, RequestsThatOutgrowTheBudgetAllEnd) {
  std::vector<GenerationRequest> requests;
  while (requests.size() < 6) {
    requests.push_back(guided(random_tokens(10, requests.size()), 3 * kPageTokens));
  }
  for (const bool lag : {false, true}) {
    Model model = load_with_pages(5);
    GenerationStream stream = model.start(requests);
    const std::vector<Generation> outputs = follow(model, stream, requests.size(), lag);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      expect_as_allowed(outputs[i], requests[i]);
    }
    EXPECT_EQ(model.stats().held_kv_bytes, 0U);
  }
}

TEST_F(GuidedTest, ARequestWhoseMaskNeverComesGivesUpItsPages) {
  Model model = load_with_pages(3);
  const GenerationRequest request = guided(random_tokens(2 * kPageTokens + 1, 1), 8);
  GenerationStream stream = model.start({request});
  while (stream.generated_tokens() == 0) model.stats();

  const GenerationRequest other = {.prompt = {random_tokens(2 * kPageTokens + 1, 2)},
                                   .max_new_tokens = 8};
  EXPECT_EQ(model.generate({other})[0].tokens, load().generate({other})[0].tokens);
  expect_as_allowed(follow(model, stream, 1, false)[0], request);
}

TEST_F(GuidedTest, AWaitingRequestCanBeCancelledOrClosed) {
  Model model = load();
  GenerationStream cancelled = model.start({guided({1, 2}, 9)});
  GenerationStream closed = model.start({guided({3, 4}, 9)});
  cancelled.poll(kLongWait);
  closed.poll(kLongWait);
  cancelled.cancel(0);
  EXPECT_EQ(cancelled.poll(kLongWait).at(0).finish_reason, FinishReason::kCancelled);
  model.close();
  closed.guide(0, mask_of({1}));
  EXPECT_EQ(closed.poll(kLongWait).at(0).finish_reason, FinishReason::kError);
}

TEST_F(GuidedTest, MisuseIsNamed) {
  Model model = load();
  const auto refusing = [](const char* words) {
    return ThrowsMessage<InputError>(HasSubstr(words));
  };
  EXPECT_THAT([&] { model.generate({guided({1}, 2)}); }, refusing("start()"));
  const auto short_mask = std::make_shared<const std::vector<std::uint32_t>>(1, 1U);
  EXPECT_THAT([&] { model.start({{.prompt = {{1}}, .mask = short_mask}}); }, refusing("1 words"));

  GenerationStream plain = model.start({{.prompt = {{1}}}});
  EXPECT_THAT([&] { plain.guide(0, mask_of({1})); }, refusing("not guided"));
  GenerationStream stream = model.start({guided({1}, 5)});
  EXPECT_THAT([&] { stream.guide(0, mask_of({1})); }, refusing("already"));
  EXPECT_THAT([&] { stream.guide(1, mask_of({1})); }, refusing("no row 1"));
  stream.poll(kLongWait);
  EXPECT_THAT([&] { stream.guide(0, nullptr); }, refusing("0 words"));
  stream.guide(0, mask_of({}));
  EXPECT_THAT([&] { std::rethrow_exception(stream.poll(kLongWait).at(0).error); },
              refusing("ban every token"));
}

TEST_F(GuidedTest, AWholeRequestRunsUnreadAndComesAsOnePart) {
  Model model = load();
  GenerationStream stream = model.start(
      {{.prompt = {{1, 2}}, .max_new_tokens = 600, .ignore_eos = true, .in_parts = false}});
  const std::vector<Generation> parts = stream.poll(kLongWait);
  ASSERT_EQ(parts.size(), 1U);
  EXPECT_EQ(parts[0].tokens.size(), 600U);
  EXPECT_EQ(stream.generated_tokens(), 600U);
  EXPECT_TRUE(stream.done());
}

}  // namespace
}  // namespace kvfork::testing
