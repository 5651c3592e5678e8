#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>

#include "engine/fixture.h"

namespace kvfork::testing {
namespace {

class PendingCalls : public EngineTest {
 protected:
  void SetUp() override {
    ASSERT_EQ(pipe2(ends_.data(), O_NONBLOCK), 0);
    model.add_listener(ends_[1]);
  }

  void TearDown() override {
    model.remove_listener(ends_[1]);
    for (const int end : ends_) close(end);
  }

  // Sleeps on the pipe alone.
  template <typename Call>
  void await(const Call& call) {
    while (!call.ready()) {
      pollfd wanted = {.fd = ends_[0], .events = POLLIN};
      ASSERT_EQ(poll(&wanted, 1, 60'000), 1);
      std::array<char, 4096> bytes{};
      ASSERT_GT(read(ends_[0], bytes.data(), bytes.size()), 0);
    }
  }

  Model model = load();

 private:
  std::array<int, 2> ends_{};
};

TEST_F(PendingCalls, TheListenerHearsOfEachAndTheResultsAreTheBlockingCalls) {
  const Prompt text = {random_tokens(300, 1)};
  Pending<std::vector<Score>> scores = model.start_score({{.prompt = text, .first = 1}});
  Pending<Pending<Branches>> candidates = model.start_branch(text, 2);
  GenerationStream stream = model.start({continuing(text, 1)});
  await(scores);
  await(candidates);
  await(stream);
  Pending<Branches> branches = candidates.get();
  await(branches);
  Pending<std::vector<TokenLogprob>> top = branches.get().start_next_top(3);
  await(top);

  Model other = load();
  EXPECT_EQ(scores.progress().done, scores.progress().total);
  EXPECT_EQ(scores.get()[0].logprobs, other.score({{.prompt = text, .first = 1}})[0].logprobs);
  EXPECT_EQ(top.get(), other.branch(text, 2).next_top(3));
  expect_as_alone(stream.poll(std::chrono::seconds(0)).at(0), continuing(text, 1));
  EXPECT_THROW(scores.get(), InputError);
}

TEST_F(PendingCalls, OneThatIsDroppedHoldsNothing) {
  model.start_prefix({random_tokens(700, 1)});
  await(model.start_prefix({random_tokens(70, 2)}));
  model.branch({random_tokens(300, 3)}, 8).start_next_top(3);
  expect_usable(model);
}

TEST_F(PendingCalls, APrefixThatNoOneComesForGivesUpItsPages) {
  Model small = load_with_pages(4, {.store = folder / "store"});
  const Prompt text = {random_tokens(3 * kPageTokens, 1)};
  Pending<Prefix> pending = small.start_prefix(text);
  while (!pending.ready()) small.stats();
  const GenerationRequest large = continuing({random_tokens(2 * kPageTokens, 2)}, 5);
  expect_as_alone(small.generate({large})[0], large);

  const Prefix prefix = pending.get();
  EXPECT_TRUE(prefix.stored_at());
  expect_as_alone(small.generate({continuing({{7}, prefix}, 5)})[0],
                  continuing({joined(text.tokens, {7})}, 5));
}

TEST_F(PendingCalls, ClosingTheModelEndsThem) {
  std::vector<ScoreRequest> requests(2000);
  for (std::size_t i = 0; i < requests.size(); ++i) requests[i].prompt = {random_tokens(700, i)};
  Pending<std::vector<Score>> scores = model.start_score(requests);
  model.close();
  await(scores);
  EXPECT_THROW(rethrowing(scores.get().back().error)(), Error);
}

}  // namespace
}  // namespace kvfork::testing
