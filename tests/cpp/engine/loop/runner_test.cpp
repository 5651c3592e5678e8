// The runner, a step at a time, on shapes of step that this machine's backend may not have.
#include "engine/loop/runner.h"

#include <memory>
#include <numeric>
#include <vector>

#include "engine/fixture.h"
#include "engine/jobs/generation_task.h"
#include "engine/jobs/projection_task.h"

namespace kvfork::testing {
namespace {

class Steps : public EngineTest, public ::testing::WithParamInterface<StepShape> {
 protected:
  Steps() {
    tiny.write(folder / "model");
    const auto model = std::make_shared<LoadedModel>(folder / "model", options_, nullptr);
    engine_ = std::make_unique<Engine>(model, options_);  // Only to check prompts.
    runner = std::make_unique<Runner>(model, options_, GetParam());
    outbox_->unread.reserve(100);
  }
  void TearDown() override { runner->calls().fail_all(nullptr); }

  std::shared_ptr<GenerationTask> generating(const GenerationRequest& request) {
    return std::make_shared<GenerationTask>(check_request(*engine_, request), request, 0, 0,
                                            outbox_);
  }

  std::shared_ptr<Call> start(const Tasks& tasks) {
    auto call = std::make_shared<Call>(tasks, Pinning(), runner->step_rows());
    Calls calls = {call};
    runner->calls().start(calls);
    return call;
  }

  // Returns how many tokens it computed and kept.
  std::size_t step() {
    const std::size_t before = runner->stats().computed_tokens;
    runner->step();
    Calls over;
    runner->calls().publish(over);
    return runner->stats().computed_tokens - before;
  }

  std::unique_ptr<Runner> runner;

 private:
  ModelOptions options_ = {.threads = 2};
  std::unique_ptr<Engine> engine_;
  std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>();
};

INSTANTIATE_TEST_SUITE_P(
    , Steps,
    ::testing::Values(StepShape{.tile_rows = 1, .max_rows = 7, .max_sequences = 3},
                      StepShape{.tile_rows = 4, .max_rows = 40, .max_sequences = 4},
                      StepShape{.tile_rows = 16, .max_rows = 96, .max_sequences = 9}),
    [](const auto& test) { return "TilesOf" + std::to_string(test.param.tile_rows); });

TEST_P(Steps, APromptAndItsDraftsFollowTheShapeAndKeepTheirBits) {
  GenerationRequest request = continuing({random_tokens(200, 1)}, 100);
  request.sampling.allow = {3};  // So every guess is right.
  const auto task = generating(request);
  const auto call = start({task});
  EXPECT_EQ(step(), GetParam().max_rows);
  while (call->progress.done < call->progress.total) step();

  std::size_t longest = 0;
  while (call->unfinished > 0) longest = std::max(longest, step());
  EXPECT_EQ(longest, GetParam().tile_rows);
  expect_as_alone(task->take_unread(), request);
}

TEST_P(Steps, NoMoreSequencesRunThanTheShapeAllows) {
  Tasks tasks;
  for (Token token = 1; token <= 20; ++token) tasks.push_back(generating(continuing({{token}}, 5)));
  start(tasks);
  EXPECT_EQ(step(), GetParam().max_sequences);
}

TEST_P(Steps, ProjectionsWithTwoHeadsShareStepsWithAGeneration) {
  Model model = load();
  const Branches branches = model.branch({random_tokens(40, 1)}, 10);
  std::vector<std::size_t> rows(branches.size());
  std::iota(rows.begin(), rows.end(), 0);
  const std::size_t vocab_size = model.info().vocab_size;
  std::vector<float> expected(rows.size() * vocab_size);
  branches.next_logits(rows, std::nullopt, expected);

  const auto project = [&](std::vector<Token> tokens, std::span<float> out) {
    const auto ask = [out, width = out.size() / rows.size()](std::size_t i) {
      return Reduction{.all_logits = out.subspan(i * width, width)};
    };
    const Projection projection = {branches.hidden(), model.info().hidden_size, rows,
                                   std::move(tokens), ask};
    return start({std::make_shared<ProjectionTask>(projection, 0)});
  };
  std::vector<float> of_one_token(rows.size());
  std::vector<float> of_all(expected.size());
  const auto narrow = project({7}, of_one_token);
  const auto whole = project({}, of_all);
  const GenerationRequest request = continuing({{1}}, 3);
  const auto task = generating(request);
  const auto generation = start({task});

  while (generation->unfinished > 0) step();
  for (const auto& call : {narrow, whole}) {
    EXPECT_GT(call->progress.done, 0U);
    EXPECT_LT(call->progress.done, call->progress.total);
  }
  while (narrow->unfinished + whole->unfinished > 0) step();
  expect_as_alone(task->take_unread(), request);
  EXPECT_EQ(of_all, expected);
  for (const std::size_t row : rows) ASSERT_EQ(of_one_token[row], expected[row * vocab_size + 7]);
}

}  // namespace
}  // namespace kvfork::testing
