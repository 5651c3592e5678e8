// Fails each allocation of a workload in turn. The call must give its usual bits or OutOfMemory,
// and leave the model as good as it was.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pthread.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "allocation/refusals.h"
#include "kvfork/kvfork.h"
#include "support/tiny_families.h"

namespace kvfork::testing {
namespace {

constexpr std::chrono::seconds kLongWait{60};

// What a workload found. It has room for all of it, so that the test itself allocates nothing.
class Findings {
 public:
  Findings() { numbers_.reserve(1 << 13); }

  std::span<float> grow(std::size_t count) {
    numbers_.resize(numbers_.size() + count);
    return std::span(numbers_).last(count);
  }
  void add(std::span<const float> more) { std::ranges::copy(more, grow(more.size()).begin()); }
  void add(const Generation& output) {
    EXPECT_EQ(output.tokens.size(), output.logprobs.size());
    if (output.error) std::rethrow_exception(output.error);
    add(output.logprobs);
  }
  void add(const Prefix& prefix, const Model& model) {
    prefix.copy_hidden(grow(prefix.size() * model.info().hidden_size));
  }

  const std::vector<float>& numbers() const { return numbers_; }

 private:
  std::vector<float> numbers_;
};

using Work = std::function<void(Findings&)>;
// Makes the requests, for a model that holds this document.
using Workload = std::function<Work(Model&, const Prefix& document)>;

GenerationRequest continuing(Prompt prompt, std::size_t new_tokens) {
  return {.prompt = std::move(prompt), .max_new_tokens = new_tokens, .ignore_eos = true};
}

TokenMask any_token() {
  return std::make_shared<const std::vector<std::uint32_t>>((TinyModel::kVocabSize + 31) / 32, ~0U);
}

std::vector<float> findings_of(const Work& work) {
  Findings findings;
  work(findings);
  return findings.numbers();
}

class Sweep : public ::testing::TestWithParam<Refusal::Kind> {
 protected:
  Sweep() { TinyModel::llama().write(model_folder); }

  // Says whether the work had as many allocations as that.
  static bool refuse(std::int64_t granted, const Work& work, const std::vector<float>& expected) {
    Findings findings;
    try {
      const Refusal refusal(GetParam(), granted);
      work(findings);
    } catch (const OutOfMemory&) {
      EXPECT_TRUE(Refusal::has_happened());
      return true;
    }
    EXPECT_EQ(findings.numbers(), expected);
    return Refusal::has_happened();
  }

  static void for_each_allocation(const std::function<bool(std::int64_t granted)>& trial) {
    std::int64_t granted = 0;
    for (bool has_more = true; has_more; ++granted) {
      const std::size_t blocks = live_blocks();
      has_more = trial(granted);
      ASSERT_FALSE(HasFailure()) << "Allocation " << granted;
      ASSERT_EQ(live_blocks(), blocks) << "Allocation " << granted;
    }
    EXPECT_GT(granted, 50);
    RecordProperty("allocations", static_cast<int>(granted));
  }

  // Each trial has a new model, whose scratch memory has yet to grow.
  void sweep(const Workload& workload, const ModelOptions& options) const {
    std::vector<float> expected;
    const auto trial = [&](std::optional<std::int64_t> granted) {
      if (options.store) std::filesystem::remove_all(*options.store);
      Model model(model_folder, options);
      const Prefix document = model.prefix({random_tokens(35, 1)});
      const auto states = [&] {
        return model.info().snapshot_bytes > 0 ? hidden_of(document, model.info())
                                               : keys_values_of(document, model.info());
      };
      const std::vector<float> states_before = states();
      const std::size_t held = model.stats().held_kv_bytes;
      const Work work = workload(model, document);
      if (!granted) expected = findings_of(work);
      const bool has_more = granted && refuse(*granted, work, expected);

      EXPECT_EQ(model.stats().held_kv_bytes, held);
      EXPECT_EQ(findings_of(work), expected);
      EXPECT_EQ(states(), states_before);
      EXPECT_THAT(model.take_warnings(), ::testing::IsEmpty());
      document.release();
      model.clear_cache();
      EXPECT_EQ(model.stats().kv_bytes, 0U);
      return has_more;
    };
    trial(std::nullopt);
    for_each_allocation(trial);
  }

  ModelOptions with_pages(std::size_t pages) const {
    Model roomy(model_folder);
    return {.threads = 2, .memory = pages * page_bytes(roomy)};
  }

  TempFolder folder;
  std::filesystem::path model_folder = folder / "model";
};

TEST_P(Sweep, LoadingAskingAndClosing) {
  const ModelOptions options = with_pages(4);
  const std::vector<GenerationRequest> requests = {continuing({{1, 2}}, 1)};
  const std::string name = "a partition with a long name";
  const Work work = [&](Findings& findings) {
    Model model = Model(model_folder, options).partition(name);
    const GenerationStream left_running = model.start(requests);
    findings.add(model.generate(requests)[0]);
    findings.grow(1)[0] = static_cast<float>(std::hash<std::string>()(model.info().fingerprint));
    model.close();
  };
  const std::vector<float> expected = findings_of(work);
  for_each_allocation([&](std::int64_t granted) { return refuse(granted, work, expected); });
}

TEST_P(Sweep, RequestsThatDraftSampleAndPreemptEachOther) {
  const Workload workload = [](Model& model, const Prefix& document) -> Work {
    std::vector<GenerationRequest> requests = {continuing({random_tokens(25, 2), document}, 7),
                                               continuing({{3, 3, 3}, document, 27}, 7),
                                               continuing({random_tokens(30, 3)}, 4)};
    requests[0].sampling = {.repetition_penalty = 2, .temperature = 1, .top_k = 9, .seed = 1};
    requests[1].sampling.allow = {3};
    requests[2].top_logprobs = 2;
    return [&model, requests](Findings& findings) {
      for (const Generation& output : model.generate(requests)) findings.add(output);
    };
  };
  sweep(workload, with_pages(5));
}

TEST_P(Sweep, AGuidedStreamWhosePollsAreTriedAgain) {
  const Workload workload = [](Model& model, const Prefix& document) -> Work {
    std::vector<GenerationRequest> requests = {continuing({{4}, document}, 4)};
    requests[0].mask = any_token();
    return [&model, requests](Findings& findings) {
      GenerationStream stream = model.start(requests);
      const auto twice = [](const auto& call) {
        try {
          return call();
        } catch (const OutOfMemory&) {
          return call();
        }
      };
      while (!stream.done()) {
        findings.add(twice([&] { return stream.poll(kLongWait); }).at(0));
        twice([&] { stream.guide(0, requests[0].mask); });
      }
    };
  };
  sweep(workload, with_pages(8));
}

TEST_P(Sweep, BeamsAndMiddleLayers) {
  const Workload workload = [](Model& model, const Prefix& document) -> Work {
    const Prompt text = {{5, 6}, document};
    const std::vector<BeamRequest> searches = {{.row = continuing(text, 3), .beams = 2}};
    const std::vector<HiddenRequest> states = {{text, {1, model.info().layers}, {{35, 37}}}};
    return [&model, searches, states](Findings& findings) {
      for (const Beams& beams : model.beam_search(searches)) {
        if (beams.error) std::rethrow_exception(beams.error);
        for (const Generation& beam : beams.best) findings.add(beam);
      }
      for (const Hidden& hidden : model.hidden(states)) {
        if (hidden.error) std::rethrow_exception(hidden.error);
        for (const std::vector<float>& layer : hidden.layers) findings.add(layer);
      }
    };
  };
  sweep(workload, with_pages(8));
}

TEST_P(Sweep, ScoringAndBranching) {
  const Workload workload = [](Model& model, const Prefix& document) -> Work {
    const Prompt text = {{5, 6, 7}, document};
    const std::vector<ScoreRequest> texts = {{.prompt = text, .top_logprobs = 2, .entropy = true},
                                             {.prompt = {{5, 8}, document}}};
    const std::vector<std::size_t> rows = {0, 3};
    return [&model, text, texts, rows](Findings& findings) {
      for (const Score& score : model.score(texts)) {
        if (score.error) std::rethrow_exception(score.error);
        findings.add(score.logprobs);
      }
      const Branches branches = model.branch(text, 2);
      findings.add(branches.logprobs());
      branches.next_logits(rows, text.tokens, findings.grow(rows.size() * text.tokens.size()));
    };
  };
  sweep(workload, with_pages(8));
}

TEST_P(Sweep, MakingPrefixesAndARequestThatCannotFit) {
  const Workload workload = [](Model& model, const Prefix& document) -> Work {
    const Prompt longer = {{5, 6}, document};
    const std::vector<float> vectors(2 * model.info().hidden_size, 0.5F);
    const std::vector<ScoreRequest> too_long = {{.prompt = {random_tokens(100, 2)}}};
    return [&model, longer, vectors, too_long](Findings& findings) {
      findings.add(model.prefix(longer), model);
      findings.add(model.prefix_from_embeddings(vectors, longer.prefix), model);
      EXPECT_TRUE(model.score(too_long)[0].error);
    };
  };
  sweep(workload, with_pages(4));
}

TEST_P(Sweep, StoringSavingAndLoadingAPrefix) {
  const std::filesystem::path file = folder / "saved.kvf";
  const Workload workload = [&](Model& model, const Prefix& document) -> Work {
    const Prompt longer = {{5, 6}, document};
    return [&model, &file, longer](Findings& findings) {
      model.clear_cache();
      model.prefix(longer).save(file);
      model.clear_cache();
      findings.add(model.load_prefix(file), model);
    };
  };
  ModelOptions options = with_pages(8);
  options.store = folder / "store";
  sweep(workload, options);
}

TEST_P(Sweep, AHybridsForksDraftsAndCandidates) {
  TinyFamily::lfm2().write(model_folder);
  const Workload workload = [](Model& model, const Prefix& document) -> Work {
    std::vector<GenerationRequest> requests = {continuing({{3, 3, 3}, document}, 5),
                                               continuing({{4}, document, 33}, 2)};
    requests[0].sampling.allow = {3};
    const Prompt longer = {{5, 6}, document};
    return [&model, requests, longer](Findings& findings) {
      for (const Generation& output : model.generate(requests)) findings.add(output);
      findings.add(model.branch(longer, 1).logprobs());
      findings.add(model.prefix(longer), model);
    };
  };
  sweep(workload, with_pages(8));
}

INSTANTIATE_TEST_SUITE_P(Allocations, Sweep,
                         ::testing::Values(Refusal::Kind::kOnce, Refusal::Kind::kFromThenOn),
                         [](const auto& test) { return test.index == 0 ? "Once" : "FromThenOn"; });

using Allocations = Sweep;

TEST_F(Allocations, AStepThatTheBackendFailsSparesTheRequestsOutsideIt) {
  Model model(model_folder, with_pages(32));
  GenerationRequest waiting = continuing({{1, 2}}, 2);
  const std::vector<float> expected = model.generate({waiting})[0].logprobs;
  waiting.mask = any_token();
  GenerationStream stream = model.start({waiting});
  EXPECT_EQ(stream.poll(kLongWait).at(0).logprobs.at(0), expected[0]);
  for (int step = 0; step < 2; ++step) model.stats();  // By now it is blocked.
  {
    const Refusal refusal(Refusal::Kind::kOfMappings, 0);
    EXPECT_THROW(model.prefix({random_tokens(500, 1)}), OutOfMemory);
  }
  stream.guide(0, any_token());
  EXPECT_EQ(stream.poll(kLongWait).at(0).logprobs.at(0), expected[1]);
}

// While it lives, no thread can have its stack.
class NoThreads {
 public:
  NoThreads() {
    pthread_getattr_default_np(&attributes_);
    pthread_attr_getstacksize(&attributes_, &usual_bytes_);
    set(std::size_t{1} << 60);
  }
  ~NoThreads() {
    set(usual_bytes_);
    pthread_attr_destroy(&attributes_);
  }

 private:
  void set(std::size_t bytes) {
    pthread_attr_setstacksize(&attributes_, bytes);
    EXPECT_EQ(pthread_setattr_default_np(&attributes_), 0);
  }

  pthread_attr_t attributes_{};
  std::size_t usual_bytes_ = 0;
};

TEST_F(Allocations, AModelNeedsItsStepThreadButNoWorkers) {
  const std::vector<GenerationRequest> requests = {continuing({random_tokens(200, 1)}, 3)};
  const std::vector<float> expected = Model(model_folder).generate(requests)[0].logprobs;
  std::optional<NoThreads> no_threads(std::in_place);
  Model model(model_folder, {.threads = 3});
  EXPECT_THAT([&] { model.generate(requests); },
              ::testing::ThrowsMessage<OutOfMemory>(::testing::HasSubstr("a thread")));
  no_threads.reset();
  model.stats();
  no_threads.emplace();
  EXPECT_EQ(model.generate(requests)[0].logprobs, expected);
}

}  // namespace
}  // namespace kvfork::testing
