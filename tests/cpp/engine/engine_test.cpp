// What the engine does with its cache, its threads and its failures, seen from the public API.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/page.h"
#include "kvfork/kvfork.h"
#include "support/tiny_model.h"

namespace kvfork::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

#ifdef __SANITIZE_THREAD__
constexpr bool kCanStartThreadsAfterFork = false;
#else
constexpr bool kCanStartThreadsAfterFork = true;
#endif

GenerationRequest continuing(Prompt prompt, std::size_t new_tokens) {
  return {.prompt = std::move(prompt),
          .max_new_tokens = new_tokens,
          .ignore_eos = true,
          .sampling = {.temperature = 1, .seed = 1}};
}

// It cannot end unless it is read.
GenerationRequest long_row(Prompt prompt = {{1, 2, 3}}) {
  return continuing(std::move(prompt), 700);
}

std::vector<Generation> drain(GenerationStream& stream, std::size_t rows) {
  std::vector<Generation> outputs(rows);
  while (!stream.done()) {
    for (Generation& part : stream.poll(std::chrono::seconds(1))) {
      part.tokens = joined(outputs[part.row].tokens, part.tokens);
      part.logprobs.insert(part.logprobs.begin(), outputs[part.row].logprobs.begin(),
                           outputs[part.row].logprobs.end());
      outputs[part.row] = part;
    }
  }
  return outputs;
}

std::function<void()> rethrowing(const std::exception_ptr& error) {
  return [error] {
    if (error) std::rethrow_exception(error);
  };
}

// Many texts with nothing in common: work for hundreds of steps.
std::vector<ScoreRequest> many_texts() {
  std::vector<ScoreRequest> texts;
  while (texts.size() < 2000) texts.push_back({.prompt = {random_tokens(700, texts.size())}});
  return texts;
}

class EngineTest : public ::testing::Test {
 protected:
  Model load(ModelOptions options = {}) const {
    tiny.write(folder / "model");
    options.threads = 2;
    return Model(folder / "model", options);
  }

  Model load_with_pages(std::size_t pages, ModelOptions options = {}) const {
    Model roomy = load();
    options.memory = pages * page_bytes(roomy);
    return load(options);
  }

  void expect_as_alone(const Generation& output, GenerationRequest request) const {
    request.draft = false;
    const Generation alone = load().generate({request})[0];
    EXPECT_EQ(output.tokens, alone.tokens);
    EXPECT_EQ(output.logprobs, alone.logprobs);
    EXPECT_EQ(output.finish_reason, alone.finish_reason);
  }

  void expect_usable(Model& model) const {
    EXPECT_EQ(model.stats().held_kv_bytes, 0U);
    const GenerationRequest request = continuing({{1, 2, 3}}, 5);
    expect_as_alone(model.generate({request})[0], request);
  }

  // A GPT-2 whose weights are finite, but overflow for one row of an embedding table.
  void overflow_at(const std::string& name, std::size_t row) {
    tiny = TinyModel::gpt2();
    tiny.tensors["lm_head.weight"] = tiny.tensors.at("transformer.wte.weight");
    tiny.config["tie_word_embeddings"] = "false";
    TinyModel::Tensor& table = tiny.tensors.at(name);
    std::fill_n(&table.values[row * table.shape[1]], table.shape[1], 3e38F);
  }

  TinyModel tiny = TinyModel::llama();
  TempFolder folder;
};

TEST_F(EngineTest, QuestionsThatArriveWithTheirDocumentComputeItOnce) {
  constexpr std::size_t kDocument = 601;
  std::vector<GenerationRequest> questions;
  for (Token first = 1; first <= 20; ++first) {
    questions.push_back(continuing({joined(random_tokens(kDocument, 1), {first, 9, 9})}, 4));
  }
  Model model = load();
  const std::vector<Generation> answers = model.generate(questions);

  EXPECT_EQ(model.stats().computed_tokens, kDocument + 20 * (3 + 3));
  EXPECT_EQ(model.stats().cached_tokens, 19 * kDocument);
  expect_as_alone(answers[13], questions[13]);
}

TEST_F(EngineTest, AskingNeitherCopiesNorChangesTheDocument) {
  Model model = load();
  const std::size_t page = page_bytes(model);
  model.clear_cache();
  const Prefix document = model.prefix({random_tokens(10 * kPageTokens + 5, 1)});
  const std::vector<float> keys_values = keys_values_of(document, model.info());
  const std::vector<float> hidden = hidden_of(document, model.info());

  std::vector<GenerationRequest> questions;
  for (Token first = 1; first <= 8; ++first) {
    questions.push_back(continuing({{first, 9}, document}, 10));
  }
  // It parts from the document before the document's end.
  questions.push_back(continuing({{9, 9}, document, document.size() - 3}, 10));
  EXPECT_EQ(model.generate(questions)[3].cached_tokens, document.size());

  // One question goes on in the document's last page, and each of the others in a copy.
  EXPECT_EQ(model.stats().kv_bytes, (11 + 8) * page);
  EXPECT_EQ(model.stats().held_kv_bytes, 11 * page);
  EXPECT_EQ(keys_values_of(document, model.info()), keys_values);
  EXPECT_EQ(hidden_of(document, model.info()), hidden);
}

TEST_F(EngineTest, RowsThatOutgrowTheBudgetArePreemptedAndRecomputed) {
  std::vector<GenerationRequest> rows;
  while (rows.size() < 4) rows.push_back(continuing({random_tokens(5, rows.size())}, 200));
  for (GenerationRequest& row : rows) row.sampling.allow = {3, 4};
  Model model = load_with_pages(8);
  const std::vector<Generation> outputs = model.generate(rows);

  EXPECT_GT(model.stats().computed_tokens, 4U * 204);
  EXPECT_GT(model.stats().accepted_tokens, 0U);
  for (std::size_t i = 0; i < rows.size(); ++i) expect_as_alone(outputs[i], rows[i]);
}

TEST_F(EngineTest, StoredDocumentsLeaveMemoryAndReturnUncomputed) {
  Model model = load_with_pages(8, {.store = folder / "store"});
  std::vector<GenerationRequest> questions;
  while (questions.size() < 6) {
    questions.push_back(continuing({{5}, model.prefix({random_tokens(100, questions.size())})}, 1));
  }
  const std::vector<Generation> answers = model.generate(questions);
  EXPECT_EQ(model.stats().computed_tokens, 6U * 101);

  // With their files gone, they are computed again.
  std::filesystem::remove_all(folder / "store");
  model.clear_cache();
  const std::vector<Generation> again = model.generate(questions);
  EXPECT_EQ(model.stats().computed_tokens, 2 * 6U * 101);
  for (std::size_t i = 0; i < answers.size(); ++i)
    EXPECT_EQ(again[i].logprobs, answers[i].logprobs);
}

TEST_F(EngineTest, ARowThatOverflowsFailsAloneAndStoresNothing) {
  constexpr Token kPoison = 7;
  overflow_at("transformer.wte.weight", kPoison);
  Model model = load();
  const std::vector<Token> stem(40, 2);
  const ScoreRequest bad = {.prompt = {joined(stem, {1, kPoison, 3, 4})}};
  EXPECT_THAT(rethrowing(model.score({bad})[0].error),
              ThrowsMessage<ModelError>(HasSubstr("infinite or NaN")));
  EXPECT_EQ(model.stats().kv_bytes, 0U);

  // The good rows are planned on top of the bad one's slots, and in a copy of its page.
  const ScoreRequest shorter = {.prompt = {joined(stem, {1, 8})}, .first = 1};
  const ScoreRequest longer = {.prompt = {joined(stem, {1, 8, 9, 9})}, .first = 1};
  const std::vector<Score> scores = model.score({bad, shorter, longer, bad});
  EXPECT_TRUE(scores[0].error && scores[3].error);
  ASSERT_FALSE(scores[1].error || scores[2].error);
  EXPECT_EQ(scores[1].logprobs, load().score({shorter})[0].logprobs);
  EXPECT_EQ(scores[2].logprobs, load().score({longer})[0].logprobs);

  EXPECT_THROW(model.branch({stem}, {{3, {4}}, {9, {4, kPoison}}}), ModelError);
  const std::vector<float> huge(model.info().hidden_size, 3e38F);
  EXPECT_THROW(model.prefix_from_embeddings(huge), ModelError);
  EXPECT_EQ(model.stats().held_kv_bytes, 0U);
}

TEST_F(EngineTest, AGuessThatOverflowsCostsItsRowNoToken) {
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

TEST_F(EngineTest, RefusesNumbersThatAreNotFinite) {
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

TEST_F(EngineTest, RefusesModelsThatItCannotRun) {
  const auto expect_refusal = [&](const char* key, const char* value, const char* cause) {
    tiny = TinyModel::llama();
    tiny.config[key] = value;
    EXPECT_THAT([&] { load(); }, ThrowsMessage<ModelError>(HasSubstr(cause)));
  };
  expect_refusal("model_type", R"("bert")", "bert");
  expect_refusal("rope_scaling", R"({"rope_type": "dynamic", "factor": 2.0})", "dynamic");
  expect_refusal("intermediate_size", "64", "model.layers.0.mlp.gate_proj.weight");
  expect_refusal("num_hidden_layers", "3", "model.layers.2.");
  expect_refusal("num_key_value_heads", "3", "heads");
}

TEST_F(EngineTest, ABudgetThatIsTooSmallIsNamed) {
  const auto names_the_way_out = ThrowsMessage<OutOfMemory>(HasSubstr("Raise memory"));
  EXPECT_THAT([&] { load({.memory = 100}); }, names_the_way_out);

  Model model = load_with_pages(4);
  EXPECT_THAT([&] { model.prefix({random_tokens(4 * kPageTokens + 1, 1)}); }, names_the_way_out);
  const Prefix held = model.prefix({random_tokens(2 * kPageTokens, 1)});
  EXPECT_THAT([&] { model.prefix({random_tokens(2 * kPageTokens + 1, 2)}); }, names_the_way_out);

  // A row that outgrows the budget keeps its output, and fails alone.
  const GenerationRequest fitting = continuing({{4}}, 2 * kPageTokens);
  GenerationStream stream = model.start({long_row(), fitting});
  const std::vector<Generation> outputs = drain(stream, 2);
  EXPECT_THAT(rethrowing(outputs[0].error), names_the_way_out);
  EXPECT_EQ(outputs[0].tokens.size(), 2 * kPageTokens - 2);
  expect_as_alone(outputs[1], fitting);

  held.release();
  EXPECT_EQ(model.prefix({random_tokens(4 * kPageTokens, 2)}).size(), 4 * kPageTokens);
}

TEST_F(EngineTest, AQuestionThatFitsOnAColdCacheFitsOnAWarmOne) {
  Model model = load_with_pages(3);
  const std::vector<Token> text = random_tokens(40, 1);
  const Prefix document = model.prefix({text});
  std::vector<GenerationRequest> questions;
  for (Token first = 1; first <= 3; ++first) {
    questions.push_back(continuing({{first}, document}, 3 * kPageTokens - text.size()));
  }
  const std::vector<Generation> answers = model.generate(questions);
  expect_as_alone(answers[2], continuing({joined(text, {3})}, answers[0].tokens.size()));
}

TEST_F(EngineTest, CancellingOneRowLeavesTheTextThatAnotherShares) {
  // The text takes two steps, and the first row is cancelled as soon as one of them has ended.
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

TEST_F(EngineTest, AWatcherThatThrowsCancelsItsCall) {
  Model model = load();
  const Watcher interrupt = [](Progress progress) {
    if (progress.done > 0) throw std::domain_error("interrupted");
  };
  EXPECT_THROW(model.score(many_texts(), interrupt), std::domain_error);
  const std::uint64_t computed = model.stats().computed_tokens;
  EXPECT_LT(computed, 2000U * 699 / 2);
  EXPECT_EQ(model.stats().computed_tokens, computed);

  EXPECT_THROW(model.prefix({random_tokens(700, 9999)}, "", interrupt), std::domain_error);
  EXPECT_THROW(model.generate({long_row()}, interrupt), std::domain_error);
  EXPECT_THROW(model.branch({{1, 2}}, {{1, {3}}}, interrupt), std::domain_error);
  expect_usable(model);
}

TEST_F(EngineTest, AWatcherMayCallTheModelWhileItsPrefixIsWritten) {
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

TEST_F(EngineTest, ARowWaitsForThePagesOfAPrefixThatAnotherThreadWrites) {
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

TEST_F(EngineTest, AShortRowDoesNotWaitForALongOneOfItsCall) {
  Model model = load();
  GenerationStream stream =
      model.start({continuing({std::vector<Token>(700, 1)}, 1), continuing({{2}}, 1)});
  EXPECT_EQ(stream.poll(std::chrono::seconds(60)).at(0).row, 1U);
}

TEST_F(EngineTest, ARowWaitsForASlowReaderWithoutItsPages) {
  Model model = load();
  GenerationStream stream = model.start({long_row()});
  while (model.stats().computed_tokens == 0 || model.stats().held_kv_bytes > 0) {
  }
  EXPECT_LT(model.stats().computed_tokens, 300U);
  expect_usable(model);
  model.clear_cache();
  expect_as_alone(drain(stream, 1)[0], long_row());
}

TEST_F(EngineTest, AReleasedPrefixServesTheRowsThatAlreadyUseIt) {
  Model model = load();
  const std::vector<float> embeddings(5 * model.info().hidden_size, 0.5F);
  const Prefix prefix = model.prefix_from_embeddings(embeddings);
  const Generation expected = model.generate({long_row({{1}, prefix})})[0];

  GenerationStream stream = model.start({long_row({{1}, prefix})});
  prefix.release();
  EXPECT_THROW(model.start({long_row({{1}, prefix})}), PrefixError);
  model.clear_cache();
  EXPECT_EQ(drain(stream, 1)[0].logprobs, expected.logprobs);
  expect_usable(model);
}

TEST_F(EngineTest, ClosingFailsTheCallsInFlight) {
  const auto says_closed = ThrowsMessage<Error>(HasSubstr("closed"));
  Model model = load();
  const Prefix prefix = model.prefix({{1, 2, 3}});
  const Branches branches = model.branch({{1, 2, 3}}, 2);
  GenerationStream stream = model.start({long_row({{4}, prefix})});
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
  EXPECT_THAT([&] { model.generate({long_row()}); }, says_closed);
  EXPECT_THAT([&] { branches.next_top(1); }, says_closed);
  model.close();
}

TEST_F(EngineTest, WhatAModelMadeMayOutliveIt) {
  std::optional<Model> model = load();
  const Prefix prefix = model->prefix({{1, 2, 3}});
  GenerationStream stream = model->start({long_row({{4}, prefix})});
  model.reset();
  EXPECT_EQ(prefix.size(), 3U);
  EXPECT_THAT([&] { prefix.save(folder / "late.kvf"); }, ThrowsMessage<Error>(HasSubstr("closed")));
  EXPECT_EQ(drain(stream, 1)[0].finish_reason, FinishReason::kError);
}

TEST_F(EngineTest, AForkedChildDropsTheParentsCallsAndKeepsItsPrefixes) {
  if (!kCanStartThreadsAfterFork) GTEST_SKIP() << "ThreadSanitizer cannot follow the child.";
  Model model = load();
  const Prefix prefix = model.prefix({random_tokens(100, 1)});
  const GenerationRequest question = continuing({{4}, prefix}, 20);
  const Generation answer = model.generate({question})[0];

  for (int round = 0; round < 5; ++round) {
    model.clear_cache();
    GenerationStream stream = model.start({long_row()});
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
    expect_as_alone(drain(stream, 1)[0], long_row());
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace kvfork::testing
