// Cancelling, releasing, closing and forking while calls are in flight.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "engine/fixture.h"

namespace kvfork::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using Lifecycle = EngineTest;

#ifdef __SANITIZE_THREAD__
constexpr bool kCanStartThreadsAfterFork = false;
#else
constexpr bool kCanStartThreadsAfterFork = true;
#endif

// Many texts with nothing in common: work for hundreds of steps.
std::vector<ScoreRequest> many_texts() {
  std::vector<ScoreRequest> texts;
  while (texts.size() < 2000) texts.push_back({.prompt = {random_tokens(700, texts.size())}});
  return texts;
}

TEST_F(Lifecycle, CancellingOneRequestLeavesTheTextThatAnotherShares) {
  // The text takes two steps, and the first request is cancelled as soon as one of them has ended.
  const Prompt text = {random_tokens(700, 1)};
  Model model = load();
  GenerationStream stream = model.start({continuing(text, 60), continuing(text, 60)});
  while (stream.progress().done == 0) std::this_thread::yield();
  stream.cancel(0);
  const std::vector<Generation> outputs = drain(stream, 2);

  expect_as_alone(outputs[1], continuing(text, 60));
  EXPECT_EQ(model.stats().computed_tokens, 700U + 59);
  expect_usable(model);
}

TEST_F(Lifecycle, AWatcherThatThrowsCancelsItsCall) {
  Model model = load();
  const Watcher interrupt = [](Progress progress) {
    if (progress.done > 0) throw std::domain_error("interrupted");
  };
  EXPECT_THROW(model.score(many_texts(), interrupt), std::domain_error);
  const std::uint64_t computed = model.stats().computed_tokens;
  EXPECT_LT(computed, 2000U * 699 / 2);
  EXPECT_EQ(model.stats().computed_tokens, computed);

  EXPECT_THROW(model.prefix({random_tokens(700, 9999)}, "", interrupt), std::domain_error);
  EXPECT_THROW(model.generate({long_request()}, interrupt), std::domain_error);
  EXPECT_THROW(model.branch({{1, 2}}, {{1, {3}}}, interrupt), std::domain_error);
  expect_usable(model);
}

TEST_F(Lifecycle, AWatcherMayCallTheModelWhileItsPrefixIsWritten) {
  Model model = load_with_pages(4, {.store = folder / "store"});
  const GenerationRequest small = continuing({{1, 2, 3}}, 5);
  const GenerationRequest large = continuing({random_tokens(2 * kPageTokens, 2)}, 5);
  std::size_t refusals = 0;
  const Watcher asking = [&](Progress progress) {
    if (progress.done < progress.total) return;
    expect_as_alone(model.generate({small})[0], small);
    // The pages that it lacks are let go only once this watcher has returned.
    EXPECT_THROW(model.generate({large}), OutOfMemory);
    ++refusals;
  };
  const Prefix document = model.prefix({random_tokens(3 * kPageTokens, 1)}, "", asking);
  EXPECT_TRUE(document.stored_at());
  EXPECT_GT(std::exchange(refusals, 0), 1U);
  document.save(folder / "saved.kvf", asking);
  EXPECT_GT(refusals, 0U);
  expect_as_alone(model.generate({large})[0], large);
}

TEST_F(Lifecycle, ARequestWaitsForThePagesOfAPrefixThatAnotherThreadWrites) {
  Model model = load_with_pages(4, {.store = folder / "store"});
  const GenerationRequest large = continuing({random_tokens(2 * kPageTokens, 2)}, 5);
  std::optional<GenerationStream> stream;
  model.prefix({random_tokens(3 * kPageTokens, 1)}, "", [&](Progress progress) {
    if (stream || progress.done < progress.total) return;
    stream = std::async(std::launch::async, [&] { return model.start({large}); }).get();
    for (int step = 0; step < 2; ++step) model.stats();
    EXPECT_TRUE(stream->poll(std::chrono::seconds(0)).empty());
  });
  expect_as_alone(drain(*stream, 1)[0], large);
}

TEST_F(Lifecycle, AReleasedPrefixServesTheRequestsThatAlreadyUseIt) {
  Model model = load();
  const std::vector<float> embeddings(5 * model.info().hidden_size, 0.5F);
  const Prefix prefix = model.prefix_from_embeddings(embeddings);
  const Generation expected = model.generate({long_request({{1}, prefix})})[0];

  GenerationStream stream = model.start({long_request({{1}, prefix})});
  prefix.release();
  EXPECT_THROW(model.start({long_request({{1}, prefix})}), PrefixError);
  model.clear_cache();
  EXPECT_EQ(drain(stream, 1)[0].logprobs, expected.logprobs);
  expect_usable(model);
}

TEST_F(Lifecycle, ClosingFailsTheCallsInFlight) {
  const auto says_closed = ThrowsMessage<Error>(HasSubstr("closed"));
  Model model = load();
  const Prefix prefix = model.prefix({{1, 2, 3}});
  const Branches branches = model.branch({{1, 2, 3}}, 2);
  GenerationStream stream = model.start({long_request({{4}, prefix})});
  std::atomic<bool> has_started = false;
  auto scores = std::async(std::launch::async, [&] {
    return model.score(many_texts(), [&](Progress) { has_started = true; });
  });
  auto busy = std::async(std::launch::async, [&] {
    while (model.stats().kv_bytes > 0) hidden_of(prefix, model.info());
  });
  while (!has_started) std::this_thread::yield();
  model.close();

  EXPECT_THAT(rethrowing(scores.get().back().error), says_closed);
  EXPECT_THROW(busy.get(), Error);
  EXPECT_THAT(rethrowing(drain(stream, 1)[0].error), says_closed);
  EXPECT_THAT([&] { model.generate({long_request()}); }, says_closed);
  EXPECT_THAT([&] { branches.next_top(1); }, says_closed);
  model.close();
}

TEST_F(Lifecycle, WhatAModelMadeMayOutliveIt) {
  std::optional<Model> model = load();
  const Prefix prefix = model->prefix({{1, 2, 3}});
  GenerationStream stream = model->start({long_request({{4}, prefix})});
  model.reset();
  EXPECT_EQ(prefix.size(), 3U);
  EXPECT_THAT([&] { prefix.save(folder / "late.kvf"); }, ThrowsMessage<Error>(HasSubstr("closed")));
  EXPECT_EQ(drain(stream, 1)[0].finish_reason, FinishReason::kError);
}

TEST_F(Lifecycle, AForkedChildDropsTheParentsCallsAndKeepsItsPrefixes) {
  if (!kCanStartThreadsAfterFork) GTEST_SKIP() << "ThreadSanitizer cannot follow the child.";
  Model model = load();
  const Prefix prefix = model.prefix({random_tokens(100, 1)});
  const GenerationRequest question = continuing({{4}, prefix}, 20);
  const Generation answer = model.generate({question})[0];

  for (int round = 0; round < 5; ++round) {
    model.clear_cache();
    GenerationStream stream = model.start({long_request()});
    while (round > 0 && stream.progress().done == 0) std::this_thread::yield();
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(60);
      EXPECT_THAT(rethrowing(drain(stream, 1)[0].error), ThrowsMessage<Error>(HasSubstr("forked")));
      const Generation again = model.generate({question})[0];
      EXPECT_EQ(again.logprobs, answer.logprobs);
      EXPECT_EQ(again.cached_tokens, prefix.size());
      model.close();
      _exit(HasFailure() ? 1 : 0);
    }
    expect_as_alone(drain(stream, 1)[0], long_request());
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace kvfork::testing
