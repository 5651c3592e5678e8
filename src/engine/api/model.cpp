#include "kvfork/model.h"

#include <algorithm>
#include <new>
#include <random>
#include <utility>

#include "base/allocation.h"
#include "base/machine.h"
#include "engine/api/generation_stream.h"
#include "engine/jobs/branch_task.h"
#include "engine/jobs/checks.h"
#include "engine/jobs/generation_task.h"
#include "engine/jobs/score_task.h"
#include "engine/load/loaded_model.h"
#include "engine/loop/engine.h"
#include "engine/loop/submission.h"
#include "engine/prefix/prefix_maker.h"
#include "kernels/dispatch.h"
#include "sampler/keyed_random.h"

namespace kvfork {
namespace {

Branches run_branches(const std::shared_ptr<Engine>& engine, const Prompt& text,
                      std::vector<Candidate> candidates, bool is_second_pass,
                      const Watcher& watcher) {
  const auto task =
      std::make_shared<BranchTask>(engine, text, std::move(candidates), is_second_pass);
  Submission(engine->loop(), {task}).wait_for_one(watcher);
  return Branches(task->result());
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

Prefix Model::prefix(const Prompt& prompt, std::string annotation, const Watcher& watcher) try {
  return Prefix(PrefixMaker(state_->engine, std::move(annotation), watcher).from_tokens(prompt));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Prefix Model::prefix_from_embeddings(std::span<const float> embeddings,
                                     const std::optional<Prefix>& after, std::string annotation,
                                     const Watcher& watcher) try {
  return Prefix(PrefixMaker(state_->engine, std::move(annotation), watcher)
                    .from_embeddings(embeddings, after));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Prefix Model::import_prefix(std::span<const LayerKeysValues> layers, std::size_t length,
                            std::vector<Token> tokens, std::string annotation,
                            const Watcher& watcher) try {
  return Prefix(PrefixMaker(state_->engine, std::move(annotation), watcher)
                    .from_keys(layers, length, std::move(tokens)));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Prefix Model::load_learned_prefix(const std::filesystem::path& folder, std::string annotation,
                                  const Watcher& watcher) try {
  return Prefix(PrefixMaker(state_->engine, std::move(annotation), watcher).from_adapter(folder));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Prefix Model::load_prefix(const std::filesystem::path& file, const Watcher& watcher) try {
  return Prefix(PrefixMaker(state_->engine, {}, watcher).from_file(file));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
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

void Model::check(const ScoreRequest& request) const try {
  check_request(*state_->engine, request);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

std::vector<Score> Model::score(const std::vector<ScoreRequest>& requests,
                                const Watcher& watcher) try {
  std::vector<std::shared_ptr<ScoreTask>> tasks;
  for_each_request(requests.size(), [&](std::size_t i) {
    tasks.push_back(
        std::make_shared<ScoreTask>(check_request(*state_->engine, requests[i]), requests[i]));
  });
  const std::vector<Outcome> outcomes =
      Submission(state_->engine->loop(), Tasks(tasks.begin(), tasks.end())).wait(watcher);

  std::vector<Score> scores;
  scores.reserve(tasks.size());
  for (std::size_t i = 0; i < tasks.size(); ++i)
    scores.push_back(tasks[i]->take_score(outcomes[i]));
  return scores;
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Branches Model::branch(const Prompt& text, std::vector<Candidate> candidates,
                       const Watcher& watcher) try {
  return run_branches(state_->engine, text, std::move(candidates), /*is_second_pass=*/false,
                      watcher);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

Branches Model::branch(const Prompt& text, std::size_t count, TokenSet among,
                       const Watcher& watcher) try {
  std::vector<Candidate> candidates;
  if (!text.tokens.empty()) {
    const Watcher not_yet_counting = [&](Progress) {
      if (watcher) watcher({.done = 0, .total = count * text.tokens.size()});
    };
    const Score likeliest = std::move(score({{.prompt = text,
                                              .first = 1,
                                              .after_last = true,
                                              .top_logprobs = std::min(count, info().vocab_size),
                                              .top_among = std::move(among)}},
                                            not_yet_counting)
                                          .front());
    if (likeliest.error) std::rethrow_exception(likeliest.error);
    for (std::ptrdiff_t position = 0; position < std::ssize(likeliest.top_logprobs); ++position) {
      for (const TokenLogprob& option : likeliest.top_logprobs[position]) {
        candidates.push_back({position, {option.token}});
      }
    }
  }
  return run_branches(state_->engine, text, std::move(candidates), /*is_second_pass=*/true,
                      watcher);
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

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
