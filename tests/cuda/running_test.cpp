// What a model asks of its card, and what it does when the card refuses.
#include <functional>
#include <numeric>
#include <set>

#include "backend/cuda/stream.h"
#include "engine/load/loaded_model.h"
#include "pretended_card.h"
#include "support/tiny_families.h"

namespace kvfork::testing {
namespace {

using stand_in::configure;
using stand_in::holdings;
using stand_in::take_counts;

class Running : public PretendedCard {
 protected:
  // Each job, and each kind of question to the head.
  static void use_fully(Model& model) {
    GenerationRequest sampled = request(70, 2);
    sampled.top_logprobs = 3;
    sampled.sampling = {.repetition_penalty = 1.2F, .temperature = 1, .top_p = 0.9, .seed = 1};
    model.generate({sampled});
    model.score({{.prompt = {.tokens = random_tokens(20, 2)}, .entropy = true}});
    const Branches branches = model.branch({.tokens = random_tokens(3, 3)}, 2);
    const std::vector<std::size_t> rows = {0};
    const std::vector<Token> tokens = {1, 2};
    std::vector<float> logits(tokens.size());
    branches.next_logits(rows, tokens, logits);
  }

  // Calls attempt(arm) once for each runtime call that follows its call of arm(), with that one
  // failing. An attempt may throw Error, and must leave nothing on the card.
  static void fail_each_call(const std::function<void(const std::function<void()>&)>& attempt) {
    std::set<std::string> failed;
    for (std::int64_t call = 0; !HasFailure(); ++call) {
      configure({});
      bool threw = false;
      try {
        attempt([call] { stand_in::fail_call(call); });
      } catch (const Error&) {
        threw = true;
      }
      const std::string name = take_counts().failed_call;
      EXPECT_EQ(holdings(), stand_in::Holdings{}) << "after call " << call << ", " << name;
      if (name.empty()) {
        EXPECT_FALSE(threw);
        break;
      }
      if (threw) failed.insert(name);
    }
    EXPECT_THAT(failed, ::testing::IsSupersetOf({"cudaMalloc", "cudaMemcpyAsync",
                                                 "cudaLaunchKernelEx", "cudaStreamSynchronize"}));
  }
};

TEST_F(Running, AStepSynchronisesOnce) {
  Model model = load("cuda");
  constexpr int kSteps = 5;
  std::vector<GenerationRequest> rows = {request(40, kSteps), request(9, kSteps)};
  rows[1].top_logprobs = 2;
  rows[1].sampling = {.temperature = 1, .top_k = 5, .seed = 1};
  model.generate(rows);  // Scratch memory grows to its size.

  for (GenerationRequest& row : rows) row.prompt.tokens.front() += 1;
  take_counts();
  model.generate(rows);
  EXPECT_EQ(take_counts().synchronisations, kSteps);
}

TEST_F(Running, TheSelfCheckLaunchesEveryKernelThatAModelUses) {
  for (const char* dtype : {"float32", "bfloat16"}) {
    const std::string card = install_new_card();
    load(card, dtype);
    const auto checked = take_counts().launches;

    for (const TinyModel& tiny :
         {TinyModel::gpt2(), TinyModel::mistral(), TinyModel::qwen3(), TinyFamily::gemma4()}) {
      const TempFolder folder;
      tiny.write(folder.path());
      Model model(folder.path(), {.dtype = dtype, .device = card});
      use_fully(model);
    }
    const auto used = take_counts().launches;
    EXPECT_GT(used.size(), 10);
    for (const auto& [kernel, count] : used) {
      EXPECT_TRUE(checked.contains(kernel)) << dtype << ": " << stand_in::kernel_name(kernel);
    }
  }
}

TEST_F(Running, EachCallFailingAtLoadIsAnErrorOrHarmless) {
  const std::vector<float> expected = [&] {
    Model model = load("cuda");
    return answer(model);
  }();
  fail_each_call([&](const auto& arm) {
    arm();
    Model model = load("cuda");
    stand_in::fail_call(-1);
    EXPECT_EQ(answer(model), expected);
  });
}

TEST_F(Running, EachCallFailingInUseIsAnErrorAndSpoilsNothing) {
  const auto work = [](Model& model) {
    const Prefix prefix = model.prefix({.tokens = {4, 5}});
    GenerationRequest row = request(1, 1);
    row.prompt.prefix = prefix;
    return std::pair(model.generate({row}).front().logprobs, keys_values_of(prefix, model.info()));
  };
  const auto expected = [&] {
    Model model = load("cuda");
    return work(model);
  }();
  fail_each_call([&](const auto& arm) {
    Model model = load("cuda");
    arm();
    try {
      EXPECT_EQ(work(model), expected);
    } catch (const Error&) {
      // Nothing that the failed step left in the cache may be believed. A crash fails this too.
      EXPECT_EQ(work(model), expected);
      throw;
    }
  });
}

TEST_F(Running, OutOfMemoryLeavesTheModelUsable) {
  Model model = load("cuda");
  const Prefix held = model.prefix({.tokens = {4, 5}});
  const std::vector<float> expected = answer(model);
  const std::vector<float> states = keys_values_of(held, model.info());

  configure(
      {.cards = {{.memory = holdings().card_bytes + 1000}}});  // Another program took the rest.
  EXPECT_THAT([&] { model.generate({request(200, 1)}); },
              throws_saying<OutOfMemory>("out of memory", "Lower memory"));
  EXPECT_EQ(answer(model), expected);
  EXPECT_EQ(keys_values_of(held, model.info()), states);

  configure({});
  Model fresh = load("cuda");
  EXPECT_EQ(model.generate({request(200, 1)}).front().logprobs,
            fresh.generate({request(200, 1)}).front().logprobs);
}

TEST_F(Running, StepsAreAsLargeAsTheBudgetLeavesRoomFor) {
  const TempFolder folder;
  TinyModel::llama().write(folder.path());
  const auto step_rows = [&](std::optional<std::size_t> budget) {
    const LoadedModel model(folder.path(), {.device = "cuda", .memory = budget}, {});
    return model.backend->step_shape().max_rows;
  };
  EXPECT_EQ(step_rows({}), 4096);
  const std::size_t card = stand_in::Card().memory;
  EXPECT_EQ(step_rows(card - (12 << 20)), 2048);
  EXPECT_EQ(step_rows(card), 512);
}

// Logits and hidden states cross by these two.
TEST_F(Running, LargeResultsCrossThroughBoundedPinnedMemory) {
  constexpr std::size_t kRows = 200;
  constexpr std::size_t kWidth = 70'001;
  std::vector<float> sent(kRows * kWidth);
  std::iota(sent.begin(), sent.end(), 0.0F);
  cuda::Stream stream(0);
  stream.run([&] {
    const cuda::Allocation card(cuda::Allocation::Side::kCard, sent.size() * sizeof(float));
    ASSERT_EQ(cudaMemcpyAsync(card.data(), sent.data(), card.size(), cudaMemcpyHostToDevice,
                              stream.queue()),
              cudaSuccess);
    std::vector<float> whole(sent.size());
    std::vector<float> by_rows(sent.size());
    stream.download_into(card.as<float>(), whole);
    EXPECT_LT(holdings().pinned_bytes, 32 << 20);
    stream.download_rows(card.as<float>(), kRows, kWidth, [&](std::size_t row, auto arrived) {
      std::ranges::copy(arrived, &by_rows[row * kWidth]);
    });
    EXPECT_LT(holdings().pinned_bytes, 32 << 20);
    stream.wait();
    EXPECT_TRUE(whole == sent);
    EXPECT_TRUE(by_rows == sent);
  });
}

TEST_F(Running, TheDefaultBudgetIsHalfOfWhatIsFreeOnTheCard) {
  for (const std::size_t memory : {std::size_t{64} << 20, std::size_t{80} << 30}) {
    configure({.cards = {{.memory = memory}}});
    const Model model = load("cuda");
    const auto half = static_cast<double>(memory - holdings().card_bytes) / 2;
    EXPECT_NEAR(static_cast<double>(model.info().memory_budget), half, 1e5);
    EXPECT_LT(holdings().card_bytes, 8 << 20);  // The budget is taken only as it is needed.
  }
}

}  // namespace
}  // namespace kvfork::testing
