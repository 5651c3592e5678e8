#include "kvfork/model.h"

#include <algorithm>
#include <utility>

#include "base/machine.h"
#include "engine/branch_task.h"
#include "engine/engine.h"
#include "engine/generation_stream.h"
#include "engine/generation_task.h"
#include "engine/prefix_maker.h"
#include "engine/row_errors.h"
#include "engine/score_task.h"
#include "kernels/dispatch.h"

namespace kvfork {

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

Model::Model(const std::filesystem::path& folder, const ModelOptions& options,
             const Watcher& watcher)
    : state_(std::make_shared<State>(std::make_shared<Engine>(
          std::make_shared<LoadedModel>(folder, options, watcher), options))) {}

Model::Model(std::shared_ptr<State> state) : state_(std::move(state)) {}
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Model Model::partition(const std::string& name) const {
  return Model(std::make_shared<State>(std::make_shared<Engine>(*state_->engine, name),
                                       state_->whole ? state_->whole : state_));
}

Prefix Model::prefix(const Prompt& prompt, std::string annotation, const Watcher& watcher) {
  return PrefixMaker(state_->engine, std::move(annotation), watcher).from_tokens(prompt);
}

Prefix Model::prefix_from_embeddings(std::span<const float> embeddings,
                                     const std::optional<Prefix>& after, std::string annotation,
                                     const Watcher& watcher) {
  return PrefixMaker(state_->engine, std::move(annotation), watcher)
      .from_embeddings(embeddings, after);
}

Prefix Model::import_prefix(std::span<const LayerKeysValues> layers, std::size_t length,
                            std::vector<Token> tokens, std::string annotation,
                            const Watcher& watcher) {
  return PrefixMaker(state_->engine, std::move(annotation), watcher)
      .from_keys(layers, length, std::move(tokens));
}

Prefix Model::load_learned_prefix(const std::filesystem::path& folder, std::string annotation,
                                  const Watcher& watcher) {
  return PrefixMaker(state_->engine, std::move(annotation), watcher).from_adapter(folder);
}

Prefix Model::load_prefix(const std::filesystem::path& file, const Watcher& watcher) {
  return PrefixMaker(state_->engine, {}, watcher).from_file(file);
}

void Model::check(const GenerationRequest& request) const {
  const GenerationTask unused(*state_->engine, request, 0, 0);
}

GenerationStream Model::start(const std::vector<GenerationRequest>& requests) {
  return GenerationStream(std::make_unique<GenerationStream::State>(state_->engine, requests));
}

std::vector<Generation> Model::generate(const std::vector<GenerationRequest>& requests,
                                        const Watcher& watcher) {
  std::vector<GenerationRequest> whole = requests;
  for_each_row(whole.size(), [&](std::size_t row) {
    if (whole[row].mask) throw InputError("A row with a mask needs a stream. Use start().");
    whole[row].in_parts = false;
  });
  GenerationStream stream = start(whole);
  return collect(stream, requests.size(), watcher);
}

void Model::check(const ScoreRequest& request) const {
  const ScoreTask unused(*state_->engine, request);
}

std::vector<Score> Model::score(const std::vector<ScoreRequest>& requests, const Watcher& watcher) {
  const auto call = std::make_shared<Call>();
  for_each_row(requests.size(), [&](std::size_t row) {
    call->tasks.push_back(std::make_unique<ScoreTask>(*state_->engine, requests[row]));
  });
  state_->engine->run(call, watcher);

  std::vector<Score> scores;
  scores.reserve(requests.size());
  for (const auto& task : call->tasks)
    scores.push_back(static_cast<ScoreTask&>(*task).take_score());
  return scores;
}

Branches Model::branch(const Prompt& text, std::vector<Candidate> candidates,
                       const Watcher& watcher) {
  auto task = std::make_unique<BranchTask>(state_->engine, text, std::move(candidates));
  Branches branches = task->result();
  const auto call = std::make_shared<Call>();
  call->tasks.push_back(std::move(task));
  state_->engine->run(call, watcher);
  if (call->tasks.front()->error) std::rethrow_exception(call->tasks.front()->error);
  return branches;
}

Branches Model::branch(const Prompt& text, std::size_t count, TokenSet among,
                       const Watcher& watcher) {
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
  return branch(text, std::move(candidates), watcher);
}

const ModelInfo& Model::info() const { return state_->engine->info(); }

Stats Model::stats() const {
  Stats stats;
  state_->engine->loop().call([&](Runner& runner) { stats = runner.stats(); });
  return stats;
}

void Model::clear_cache() {
  state_->engine->loop().call([](Runner& runner) { runner.clear_cache(); });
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
