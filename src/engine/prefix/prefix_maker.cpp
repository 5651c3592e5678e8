#include "engine/prefix/prefix_maker.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "adapters/learned_prefix.h"
#include "base/text.h"
#include "engine/prefix/host_states.h"
#include "kvfork/error.h"
#include "sampler/settings.h"

namespace kvfork {
namespace {

class EmbeddingTask final : public Task {
 public:
  EmbeddingTask(std::span<const float> embeddings, std::size_t width)
      : embeddings_(embeddings.begin(), embeddings.end()), width_(width) {}

  RowInput input(std::size_t position) const override {
    if (position < stem_length) return Task::input(position);
    return &embeddings_[(position - stem_length) * width_];
  }

 private:
  std::vector<float> embeddings_;
  std::size_t width_;
};

void check_provenance(const Provenance& ours, const PrefixFile& file) {
  const Provenance& theirs = file.header().provenance;
  std::string differences;
  for (const std::string& difference : ours.differences(theirs)) {
    differences += concat(differences.empty() ? "" : ", ", difference);
  }
  if (differences.empty()) return;
  throw PrefixError(PrefixError::Kind::kMismatch,
                    concat(file.path().string(), " was made by another model (", theirs.model,
                           "). These differ: ", differences, ". Load that model, or compute the ",
                           "prefix again (on_mismatch=\"recompute\" in Python)."));
}

}  // namespace

PrefixHeader header_of(const Prefix::State& state) {
  return {.provenance = state.engine->provenance(),
          .tokens = state.lineage->tokens,
          .reproducible = state.lineage->is_reproducible(),
          .first_hidden = state.lineage->first_hidden,
          .annotation = state.annotation};
}

StateReader reader_of(const Prefix::State& state, const Hold& hold, const Watcher& watcher) {
  return [&](std::size_t first, std::size_t count, TokenStates& out) {
    state.engine->export_states(hold.pages, first, count, out);
    if (watcher) watcher({.done = first + count, .total = state.lineage->tokens.size()});
  };
}

PrefixMaker::PrefixMaker(std::shared_ptr<Engine> engine, std::string annotation,
                         const Watcher& watcher)
    : engine_(std::move(engine)), annotation_(std::move(annotation)), watcher_(&watcher) {}

Prefix PrefixMaker::from_tokens(const Prompt& prompt) {
  const CheckedPrompt checked(*engine_, prompt);
  if (checked.size() == 0) throw InputError("The text is empty. Give it at least one token.");
  checked.check_fits(checked.size());
  const auto lineage = std::make_shared<const Lineage>(checked.lineage());
  auto task = std::make_unique<Task>();
  checked.start(*task, checked.size());

  const std::shared_ptr<PrefixStore>& store = engine_->store();
  if (!store || !lineage->is_reproducible()) return Prefix(hold(std::move(task), lineage));

  const std::optional<PrefixStore::Match> match = store->find(lineage->tokens);
  if (match) {
    task->importable = match->length;
    task->source = stored_states(store, lineage, match);
  }
  return Prefix(hold_and_store(std::move(task), lineage, match));
}

std::shared_ptr<Prefix::State> PrefixMaker::hold_and_store(
    std::unique_ptr<Task> task, const std::shared_ptr<const Lineage>& lineage,
    const std::optional<PrefixStore::Match>& match) {
  Task& running = *task;
  running.hold_is_brief = true;
  // What the watcher throws waits until the finished part is stored. It is not run again.
  std::exception_ptr cancellation;
  std::size_t finished = lineage->tokens.size();
  const Watcher stopping = [&](Progress progress) {
    if (cancellation || !*watcher_) return;
    try {
      (*watcher_)(progress);
    } catch (...) {
      cancellation = std::current_exception();
      engine_->loop().call([&](Runner& runner) {
        if (running.has_ended) return;
        finished = running.lease.length();
        runner.holds().keep(running);
        runner.roster().cancel(running);
      });
    }
  };
  // The watcher has counted to the end already. It runs now only so that it may cancel.
  const Watcher at_the_end = [&](Progress) {
    try {
      if (*watcher_) (*watcher_)(last_progress_);
    } catch (...) {
      cancellation = std::current_exception();
      throw;
    }
  };

  std::shared_ptr<Prefix::State> state;
  try {
    state = hold(std::move(task), lineage, stopping);
    if (!cancellation) state->stored_at = put(*state, header_of(*state), match, at_the_end);
  } catch (...) {
    if (!cancellation) throw;
  }
  if (cancellation) {
    if (state && finished > (match ? match->length : 0)) put_unfinished(*state, finished, match);
    std::rethrow_exception(cancellation);
  }

  if (state->stored_at) {
    state->hold = nullptr;
  } else {
    engine_->loop().post(
        Command([id = state->hold->id()](Runner& runner) { runner.holds().make_lasting(id); }));
  }
  return state;
}

std::optional<std::filesystem::path> PrefixMaker::put(
    const Prefix::State& state, const PrefixHeader& header,
    const std::optional<PrefixStore::Match>& match, const Watcher& watcher) {
  PrefixStore& store = *engine_->store();
  std::optional<std::filesystem::path> path =
      store.put(header, reader_of(state, *state.hold, watcher));
  if (path && match) store.supersede(*match, *path);
  return path;
}

void PrefixMaker::put_unfinished(const Prefix::State& state, std::size_t length,
                                 const std::optional<PrefixStore::Match>& match) noexcept try {
  PrefixHeader part = header_of(state);
  part.tokens.resize(length);
  part.annotation.insert(0, kUnfinishedMark);
  put(state, part, match, {});
} catch (...) {  // NOLINT(bugprone-empty-catch): the caller is to hear of its cancellation instead.
}

Prefix PrefixMaker::from_embeddings(std::span<const float> embeddings,
                                    const std::optional<Prefix>& after) {
  const Prompt prompt = {.prefix = after};
  const CheckedPrompt checked(*engine_, prompt);
  const std::size_t width = engine_->info().hidden_size;
  check_embeddings(embeddings, width);
  const std::size_t count = embeddings.size() / width;
  checked.check_fits(checked.size() + count);

  auto task = std::make_unique<EmbeddingTask>(embeddings, width);
  checked.start(*task, checked.size());
  task->tokens.assign(count, engine_->new_private_id());
  task->prompt_length = task->reach = task->size();

  Lineage lineage = checked.lineage();
  lineage.tokens.resize(task->size(), kNoToken);
  lineage.keys.resize(task->size(), task->tokens.front());
  return Prefix(hold(std::move(task), std::make_shared<const Lineage>(std::move(lineage))));
}

Prefix PrefixMaker::from_keys(std::span<const LayerKeysValues> layers, std::size_t length,
                              std::vector<Token> tokens) {
  if (!tokens.empty() && tokens.size() != length) {
    throw InputError(concat("There are ", tokens.size(), " token ids for ", length,
                            " cached positions. Give one id for each, or none."));
  }
  check_token_ids(tokens, engine_->info().vocab_size, "token_ids");
  StateSource source = host_states(layers, length, engine_->provenance().shape);
  tokens.resize(length, kNoToken);
  return Prefix(import({.tokens = std::move(tokens),
                        .keys = std::vector<Token>(length, engine_->new_private_id()),
                        .first_hidden = length},
                       std::move(source)));
}

Prefix PrefixMaker::from_adapter(const std::filesystem::path& folder) {
  const StateShape& shape = engine_->provenance().shape;
  const LearnedPrefix learned = read_learned_prefix(folder, shape);
  if (!learned.embeddings.empty()) return from_embeddings(learned.embeddings, std::nullopt);

  const std::size_t size = shape.kv_heads * learned.length * shape.head_dim;
  const std::span<const float> all = learned.keys_values;
  std::vector<LayerKeysValues> layers(shape.layers);
  for (std::size_t layer = 0; layer < shape.layers; ++layer) {
    layers[layer] = {all.subspan(2 * layer * size, size),
                     all.subspan((2 * layer + 1) * size, size)};
  }
  return from_keys(layers, learned.length, {});
}

Prefix PrefixMaker::from_file(const std::filesystem::path& file) {
  const auto opened = std::make_shared<const PrefixFile>(file);
  const PrefixHeader& header = opened->header();
  check_provenance(engine_->provenance(), *opened);
  annotation_ = header.annotation;

  Lineage lineage = {
      .tokens = header.tokens, .keys = header.tokens, .first_hidden = header.first_hidden};
  if (header.reproducible && engine_->provenance().same_bits(header.provenance)) {
    check_token_ids(lineage.keys, engine_->info().vocab_size, "the saved prefix");
  } else {
    std::ranges::fill(lineage.keys, engine_->new_private_id());
  }

  // What the cache already has is not imported, but damage there must still be reported.
  const auto unread = std::make_shared<std::vector<bool>>(header.tokens.size(), true);
  auto state = import(
      std::move(lineage), [opened, unread](std::size_t first, std::size_t count, TokenStates& out) {
        opened->read(first, count, out);
        std::fill_n(unread->begin() + static_cast<std::ptrdiff_t>(first), count, false);
        return true;
      });
  TokenStates ignored;
  for (std::size_t first = 0; first < unread->size(); first += kFileBlockTokens) {
    if ((*unread)[first]) opened->read(first, 1, ignored);
  }
  return Prefix(std::move(state));
}

std::shared_ptr<const Hold> PrefixMaker::borrow(const Prefix& prefix) {
  const Prompt prompt = {.prefix = prefix};
  const CheckedPrompt checked(*engine_, prompt);
  auto task = std::make_unique<Task>();
  checked.start(*task, checked.size());
  if (task->stem_hold) return task->stem_hold;
  task->is_second_pass = true;
  task->hold_is_brief = true;
  return hold(std::move(task), prefix.state()->lineage)->hold;
}

std::shared_ptr<Prefix::State> PrefixMaker::import(Lineage lineage, StateSource source) {
  const Prompt nothing;
  CheckedPrompt(*engine_, nothing).check_fits(lineage.keys.size());
  auto task = std::make_unique<Task>();
  task->lease = Lease(engine_->partition());
  task->tokens = lineage.keys;
  task->prompt_length = task->reach = task->importable = task->size();
  task->source = std::move(source);
  return hold(std::move(task), std::make_shared<const Lineage>(std::move(lineage)));
}

std::shared_ptr<Prefix::State> PrefixMaker::hold(std::unique_ptr<Task> task,
                                                 std::shared_ptr<const Lineage> lineage) {
  return hold(std::move(task), std::move(lineage), *watcher_);
}

std::shared_ptr<Prefix::State> PrefixMaker::hold(std::unique_ptr<Task> task,
                                                 std::shared_ptr<const Lineage> lineage,
                                                 const Watcher& watcher) {
  // Made first, so that a cancelled call lets go of whatever it got.
  const auto held = std::make_shared<Hold>(engine_);
  task->hold_id = held->id();
  const std::shared_ptr<Call> call = engine_->run(std::move(task), watcher);
  Task& done = *call->tasks.front();

  last_progress_ = call->progress;
  held->pages = std::move(done.pages);
  return std::make_shared<Prefix::State>(Prefix::State{.engine = engine_,
                                                       .lineage = std::move(lineage),
                                                       .annotation = annotation_,
                                                       .cached_tokens = done.cached_tokens,
                                                       .hold = held});
}

}  // namespace kvfork
