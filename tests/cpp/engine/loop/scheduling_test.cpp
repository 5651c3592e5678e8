// What the engine shares, evicts and runs first, seen from the public API.
#include <chrono>
#include <filesystem>
#include <vector>

#include "engine/fixture.h"

namespace kvfork::testing {
namespace {

using Scheduling = EngineTest;

TEST_F(Scheduling, QuestionsThatArriveWithTheirDocumentComputeItOnce) {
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

TEST_F(Scheduling, AskingNeitherCopiesNorChangesTheDocument) {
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

TEST_F(Scheduling, RequestsThatOutgrowTheBudgetArePreemptedAndRecomputed) {
  std::vector<GenerationRequest> requests;
  while (requests.size() < 4)
    requests.push_back(continuing({random_tokens(5, requests.size())}, 200));
  for (GenerationRequest& request : requests) request.sampling.allow = {3, 4};
  Model model = load_with_pages(8);
  const std::vector<Generation> outputs = model.generate(requests);

  EXPECT_GT(model.stats().computed_tokens, 4U * 204);
  EXPECT_GT(model.stats().accepted_tokens, 0U);
  for (std::size_t i = 0; i < requests.size(); ++i) expect_as_alone(outputs[i], requests[i]);
}

TEST_F(Scheduling, StoredDocumentsLeaveMemoryAndReturnUncomputed) {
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

TEST_F(Scheduling, AQuestionThatFitsOnAColdCacheFitsOnAWarmOne) {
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

TEST_F(Scheduling, AShortRequestDoesNotWaitForALongOneOfItsCall) {
  Model model = load();
  GenerationStream stream =
      model.start({continuing({std::vector<Token>(700, 1)}, 1), continuing({{2}}, 1)});
  EXPECT_EQ(stream.poll(std::chrono::seconds(60)).at(0).row, 1U);
}

TEST_F(Scheduling, APartitionIsAnsweredBeforeAnyRequestOfAnothersFloodEnds) {
  Model model = load();
  std::vector<GenerationRequest> flood;
  while (flood.size() < 256) {
    flood.push_back(continuing({random_tokens(8, flood.size())}, 700));
    flood.back().in_parts = false;
  }
  GenerationStream stream = model.partition("a").start(flood);
  while (model.stats().computed_tokens < 256 * 9) {
  }
  const GenerationRequest request = continuing({{1, 2, 3}}, 4);
  const Generation answer = model.partition("b").generate({request})[0];
  EXPECT_THAT(stream.poll(std::chrono::seconds(0)), ::testing::IsEmpty());
  stream.cancel();
  expect_as_alone(answer, request);
}

TEST_F(Scheduling, RequestsThatGiveWayToAnotherPartitionKeepTheirBits) {
  Model model = load_with_pages(12);
  std::vector<GenerationRequest> flood;
  while (flood.size() < 6) flood.push_back(continuing({random_tokens(40, flood.size())}, 100));
  GenerationStream stream = model.partition("a").start(flood);
  const GenerationRequest request = continuing({random_tokens(100, 9)}, 4);
  expect_as_alone(model.partition("b").generate({request})[0], request);
  const std::vector<Generation> outputs = drain(stream, flood.size());
  for (std::size_t i = 0; i < flood.size(); ++i) expect_as_alone(outputs[i], flood[i]);
}

TEST_F(Scheduling, ARequestWaitsForASlowReaderWithoutItsPages) {
  Model model = load();
  GenerationStream stream = model.start({long_request()});
  while (model.stats().computed_tokens == 0 || model.stats().held_kv_bytes > 0) {
  }
  EXPECT_LT(model.stats().computed_tokens, 300U);
  expect_usable(model);
  model.clear_cache();
  expect_as_alone(drain(stream, 1)[0], long_request());
}

}  // namespace
}  // namespace kvfork::testing
