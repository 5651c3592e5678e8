#include "kvfork/model.h"

#include <algorithm>
#include <new>
#include <random>
#include <utility>

#include "base/allocation.h"
#include "base/machine.h"
#include "engine/api/generation_stream.h"
#include "engine/jobs/beam_task.h"
#include "engine/jobs/branch_task.h"
#include "engine/jobs/checks.h"
#include "engine/jobs/generation_task.h"
#include "engine/jobs/hidden_task.h"
#include "engine/jobs/score_task.h"
#include "engine/load/loaded_model.h"
#include "engine/loop/engine.h"
#include "engine/loop/pending_state.h"
#include "engine/prefix/prefix_maker.h"
#include "kernels/dispatch.h"
#include "sampler/keyed_random.h"

namespace kvfork {
namespace {

// A task and a result for each request.
template <typename Job, typename Result, typename Request>
Pending<std::vector<Result>> start_rows(const std::shared_ptr<Engine>& engine,
                                        const std::vector<Request>& requests) try {
  std::vector<std::shared_ptr<Job>> tasks;
  for_each_request(requests.size(), [&](std::size_t i) {
    tasks.push_back(std::make_shared<Job>(check_request(*engine, requests[i]), requests[i]));
  });
  const auto finish = [tasks](Submission& submission, const Watcher& watcher) {
    const std::vector<Outcome> outcomes = submission.wait(watcher);
    std::vector<Result> results;
    results.reserve(tasks.size());
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      results.push_back(tasks[i]->take_result(outcomes[i]));
    }
    return results;
  };
  return submit<std::vector<Result>>(engine, Tasks(tasks.begin(), tasks.end()), finish);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Pending<Branches> start_candidates(const std::shared_ptr<Engine>& engine, const Prompt& text,
                                   std::vector<Candidate> candidates, bool is_second_pass) {
  const auto task =
      std::make_shared<BranchTask>(engine, text, std::move(candidates), is_second_pass);
  return submit<Branches>(engine, {task}, [task](Submission& submission, const Watcher& watcher) {
    submission.wait_for_one(watcher);
    return Branches(task->result());
  });
}

std::vector<Candidate> candidates_of(const Score& likeliest) {
  std::vector<Candidate> candidates;
  for (std::ptrdiff_t position = 0; position < std::ssize(likeliest.top_logprobs); ++position) {
    for (const TokenLogprob& option : likeliest.top_logprobs[position]) {
      candidates.push_back({position, {option.token}});
    }
  }
  return candidates;
}

}  // namespace

struct Model::State {
  explicit State(std::shared_ptr<Engine> made, std::shared_ptr<State> viewed = nullptr)
      : engine(std::move(made)), whole(std::move(viewed)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (!whole) engine->loop().close();
  }

  std::shared_ptr<Engine> engine;
  std::shared_ptr<State> whole;  // Set in a view, which keeps the model open.
};

Model::Model(const std::filesystem::path& path, const ModelOptions& options,
             const Watcher& watcher) try
    : state_(std::make_shared<State>(std::make_shared<Engine>(
          std::make_shared<LoadedModel>(path, options, watcher), options))) {
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Model::Model(std::shared_ptr<State> state) : state_(std::move(state)) {}
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Model Model::partition(const std::string& name) const try {
  return Model(std::make_shared<State>(std::make_shared<Engine>(*state_->engine, name),
                                       state_->whole ? state_->whole : state_));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Pending<Prefix> Model::start_prefix(const Prompt& prompt, std::string annotation) try {
  return PrefixMaker(state_->engine, std::move(annotation)).from_tokens(prompt);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Prefix Model::prefix(const Prompt& prompt, std::string annotation, const Watcher& watcher) {
  return start_prefix(prompt, std::move(annotation)).get(watcher);
}

Pending<Prefix> Model::start_prefix_from_embeddings(std::span<const float> embeddings,
                                                    const std::optional<Prefix>& after,
                                                    std::string annotation) try {
  return PrefixMaker(state_->engine, std::move(annotation)).from_embeddings(embeddings, after);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Prefix Model::prefix_from_embeddings(std::span<const float> embeddings,
                                     const std::optional<Prefix>& after, std::string annotation,
                                     const Watcher& watcher) {
  return start_prefix_from_embeddings(embeddings, after, std::move(annotation)).get(watcher);
}

Prefix Model::import_prefix(std::span<const LayerKeysValues> layers, std::size_t length,
                            std::vector<Token> tokens, std::string annotation,
                            const Watcher& watcher) try {
  return PrefixMaker(state_->engine, std::move(annotation))
      .from_keys(layers, length, std::move(tokens))
      .get(watcher);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Prefix Model::load_learned_prefix(const std::filesystem::path& folder, std::string annotation,
                                  const Watcher& watcher) try {
  return PrefixMaker(state_->engine, std::move(annotation)).from_adapter(folder, watcher);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Pending<Prefix> Model::start_load_prefix(const std::filesystem::path& file) try {
  return PrefixMaker(state_->engine, {}).from_file(file);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Prefix Model::load_prefix(const std::filesystem::path& file, const Watcher& watcher) {
  return start_load_prefix(file).get(watcher);
}

void Model::check(const GenerationRequest& request) const try {
  check_request(*state_->engine, request);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

GenerationStream Model::start(const std::vector<GenerationRequest>& requests) try {
  std::random_device entropy;
  const std::uint64_t seed = std::uniform_int_distribution<std::uint64_t>()(entropy);
  const auto outbox = std::make_shared<Outbox>();
  outbox->unread.reserve(requests.size());
  std::vector<std::shared_ptr<GenerationTask>> tasks;
  for_each_request(requests.size(), [&](std::size_t i) {
    tasks.push_back(std::make_shared<GenerationTask>(check_request(*state_->engine, requests[i]),
                                                     requests[i], i, extend_key(seed, i), outbox));
  });
  return GenerationStream(
      std::make_unique<GenerationStream::State>(state_->engine, std::move(tasks), outbox));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

std::vector<Generation> Model::generate(const std::vector<GenerationRequest>& requests,
                                        const Watcher& watcher) try {
  std::vector<GenerationRequest> whole = requests;
  for_each_request(whole.size(), [&](std::size_t i) {
    if (whole[i].mask) throw InputError("A row with a mask needs a stream. Use start().");
    whole[i].in_parts = false;
  });
  std::vector<Generation> outputs(requests.size());
  for (GenerationStream stream = start(whole); !stream.done();) {
    for (Generation& output : stream.poll(kWatchInterval)) {
      const std::size_t i = output.row;
      if (output.error) rethrow_for_request(output.error, i, requests.size());
      outputs[i] = std::move(output);
    }
    if (watcher) watcher(stream.progress());
  }
  return outputs;
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Model::check(const BeamRequest& request) const try {
  check_request(*state_->engine, request);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Pending<std::vector<Beams>> Model::start_beam_search(const std::vector<BeamRequest>& requests) try {
  Tasks tasks;
  std::vector<std::pair<std::size_t, std::shared_ptr<BeamSearch>>> searches;  // With a first task.
  for_each_request(requests.size(), [&](std::size_t i) {
    const std::size_t first = tasks.size();
    const CheckedPrompt prompt = check_request(*state_->engine, requests[i]);
    searches.emplace_back(first, BeamTask::add_all(prompt, requests[i], tasks));
  });
  const auto finish = [searches](Submission& submission, const Watcher& watcher) {
    const std::vector<Outcome> outcomes = submission.wait(watcher);
    std::vector<Beams> results;
    for (const auto& [first, search] : searches) {
      Beams& beams = results.emplace_back(Beams{.error = outcomes[first].error});
      if (!beams.error) beams.best = search->take_finished();
      for (Generation& beam : beams.best) {
        beam.row = results.size() - 1;
        beam.cached_tokens = outcomes[first].cached_tokens;
      }
    }
    return results;
  };
  return submit<std::vector<Beams>>(state_->engine, tasks, finish);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

std::vector<Beams> Model::beam_search(const std::vector<BeamRequest>& requests,
                                      const Watcher& watcher) {
  return start_beam_search(requests).get(watcher);
}

void Model::check(const ScoreRequest& request) const try {
  check_request(*state_->engine, request);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Pending<std::vector<Score>> Model::start_score(const std::vector<ScoreRequest>& requests) {
  return start_rows<ScoreTask, Score>(state_->engine, requests);
}

std::vector<Score> Model::score(const std::vector<ScoreRequest>& requests, const Watcher& watcher) {
  return start_score(requests).get(watcher);
}

void Model::check(const HiddenRequest& request) const try {
  check_request(*state_->engine, request);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Pending<std::vector<Hidden>> Model::start_hidden(const std::vector<HiddenRequest>& requests) {
  return start_rows<HiddenTask, Hidden>(state_->engine, requests);
}

std::vector<Hidden> Model::hidden(const std::vector<HiddenRequest>& requests,
                                  const Watcher& watcher) {
  return start_hidden(requests).get(watcher);
}

Pending<Branches> Model::start_branch(const Prompt& text, std::vector<Candidate> candidates) try {
  return start_candidates(state_->engine, text, std::move(candidates), /*is_second_pass=*/false);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Branches Model::branch(const Prompt& text, std::vector<Candidate> candidates,
                       const Watcher& watcher) {
  return start_branch(text, std::move(candidates)).get(watcher);
}

Pending<Pending<Branches>> Model::start_branch(const Prompt& text, std::size_t count,
                                               TokenSet among) try {
  const ScoreRequest request = {.prompt = text,
                                .first = 1,
                                .after_last = true,
                                .top_logprobs = std::min(count, info().vocab_size),
                                .top_among = std::move(among)};
  const auto task = text.tokens.empty() ? nullptr
                                        : std::make_shared<ScoreTask>(
                                              check_request(*state_->engine, request), request);
  const auto finish = [engine = state_->engine, text, count, task](Submission& submission,
                                                                   const Watcher& watcher) {
    const Watcher not_yet_counting = [&](Progress) {
      if (watcher) watcher({.done = 0, .total = count * text.tokens.size()});
    };
    const Score likeliest =
        task ? task->take_result(submission.wait_for_one(not_yet_counting)) : Score();
    return start_candidates(engine, text, candidates_of(likeliest), /*is_second_pass=*/true);
  };
  return submit<Pending<Branches>>(state_->engine, task ? Tasks{task} : Tasks(), finish);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Branches Model::branch(const Prompt& text, std::size_t count, TokenSet among,
                       const Watcher& watcher) {
  return start_branch(text, count, std::move(among)).get(watcher).get(watcher);
}

void Model::add_listener(int descriptor) try {
  state_->engine->loop().add_listener(descriptor);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Model::remove_listener(int descriptor) { state_->engine->loop().remove_listener(descriptor); }

const ModelInfo& Model::info() const { return state_->engine->info(); }

Stats Model::stats() const try { return state_->engine->stats(); } catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Model::clear_cache() try { state_->engine->clear_cache(); } catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

std::vector<std::string> Model::take_warnings() { return state_->engine->take_warnings(); }

void Model::close() { state_->engine->loop().close(); }

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const kernels::Kernels* path : kernels::supported()) names.emplace_back(path->name);
  return names;
}

std::string default_isa() { return kernels::selected().name; }
std::size_t default_threads() { return usable_cores(); }
std::size_t free_memory() { return available_memory(); }
const char* version() { return KVFORK_VERSION; }

}  // namespace kvfork
