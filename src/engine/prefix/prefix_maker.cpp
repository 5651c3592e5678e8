#include "engine/prefix/prefix_maker.h"

#include <algorithm>
#include <atomic>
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
  EmbeddingTask(TaskInput input, std::span<const float> embeddings, std::size_t width)
      : Task(std::move(input)), embeddings_(embeddings.begin(), embeddings.end()), width_(width) {}

 private:
  RowInput row_input(const Sequence& sequence, std::size_t position) const override {
    if (position < sequence.prefix_length) return Task::row_input(sequence, position);
    return &embeddings_[(position - sequence.prefix_length) * width_];
  }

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

std::vector<std::size_t> positions_of(const PrefixPin& pin) {
  std::vector<std::size_t> positions(pin.snapshots.size());
  std::ranges::transform(pin.snapshots, positions.begin(), &HeldSnapshot::position);
  return positions;
}

}  // namespace

PrefixHeader header_of(const Prefix::State& state, const PrefixPin& pin) {
  return {.provenance = state.engine->provenance(),
          .tokens = state.ids->tokens,
          .reproducible = state.ids->is_reproducible(),
          .first_hidden = state.ids->first_hidden,
          .annotation = state.annotation,
          .snapshots = positions_of(pin)};
}

StateReader reader_of(const Prefix::State& state, const PrefixPin& pin, const Watcher& watcher) {
  return [&](std::size_t first, std::size_t count, TokenStates& out) {
    state.engine->export_states(pin.pages, first, count, out);
    if (watcher) watcher({.done = first + count, .total = state.ids->tokens.size()});
  };
}

SnapshotReader snapshots_of(const Prefix::State& state, const PrefixPin& pin,
                            const Watcher& watcher) {
  return [&](std::size_t index, std::span<float> out) {
    state.engine->export_snapshot(pin.snapshots[index].pages, out);
    if (watcher) watcher({.done = state.ids->tokens.size(), .total = state.ids->tokens.size()});
  };
}

PrefixMaker::PrefixMaker(std::shared_ptr<Engine> engine, std::string annotation)
    : engine_(std::move(engine)), annotation_(std::move(annotation)) {}

Pending<Prefix> PrefixMaker::from_tokens(const Prompt& prompt) const {
  const CheckedPrompt checked(*engine_, prompt);
  if (checked.size() == 0) throw InputError("The text is empty. Give it at least one token.");
  checked.check_holds(checked.size());
  const auto ids = std::make_shared<const PrefixIds>(checked.ids());
  TaskInput input = checked.task_input(checked.size());

  const std::shared_ptr<PrefixStore>& store = engine_->store();
  if (!store || !ids->is_reproducible()) {
    return compute(std::make_shared<Task>(std::move(input)), ids);
  }

  const Match match = store->find(ids->tokens);
  if (match) {
    input.sequence.importable = match->length;
    const std::vector<std::size_t>& stored = match->file->header().snapshots;
    input.sequence.known_states.assign(stored.begin(),
                                       std::ranges::upper_bound(stored, match->length));
    import_from_store(input, store, ids, match);
  }
  const auto pin = std::make_shared<PrefixPin>(engine_);
  const auto is_claimed = std::make_shared<std::atomic<bool>>();
  const auto finish = [maker = *this, ids, pin, match, is_claimed](Submission& submission,
                                                                   const Watcher& watcher) {
    if (is_claimed->exchange(true)) return maker.from_tokens({.tokens = ids->tokens}).get(watcher);
    return maker.wait_and_store(submission, ids, pin, match, PinWatcher(watcher));
  };
  return submit<Prefix>(engine_, {std::make_shared<Task>(std::move(input))}, finish,
                        {.id = pin->id(), .is_temporary = true, .is_claimed = is_claimed});
}

Prefix PrefixMaker::wait_and_store(Submission& submission, const Ids& ids,
                                   const std::shared_ptr<PrefixPin>& pin, const Match& match,
                                   const Watcher& watcher) const {
  Progress last_progress;
  // What the watcher throws waits until the finished part is stored. It is not run again.
  std::exception_ptr cancellation;
  std::size_t finished = ids->tokens.size();
  const Watcher stopping = [&](Progress progress) {
    last_progress = progress;
    if (cancellation) return;
    try {
      watcher(progress);
    } catch (...) {
      cancellation = std::current_exception();
      finished = submission.cancel_and_pin().value_or(finished);
    }
  };
  // The watcher has counted to the end already. It runs now only so that it may cancel.
  const Watcher at_the_end = [&](Progress) {
    try {
      watcher(last_progress);
    } catch (...) {
      cancellation = std::current_exception();
      throw;
    }
  };

  State state;
  try {
    state = state_of(ids, pin, submission.wait_for_one(stopping));
    if (!cancellation) state->stored_at = put(*state, header_of(*state, *pin), match, at_the_end);
  } catch (...) {
    if (!cancellation) throw;
  }
  if (cancellation) {
    if (state && finished > (match ? match->length : 0)) put_unfinished(*state, finished, match);
    std::rethrow_exception(cancellation);
  }

  if (state->stored_at) {
    state->pin = nullptr;
  } else {
    engine_->loop().post(Engine::making_pin_lasting(pin->id()));
  }
  return Prefix(state);
}

std::optional<std::filesystem::path> PrefixMaker::put(const Prefix::State& state,
                                                      const PrefixHeader& header,
                                                      const Match& match,
                                                      const Watcher& watcher) const {
  PrefixStore& store = *engine_->store();
  std::optional<std::filesystem::path> path = store.put(
      header, reader_of(state, *state.pin, watcher), snapshots_of(state, *state.pin, watcher));
  if (path && match) store.supersede(*match, *path);
  return path;
}

void PrefixMaker::put_unfinished(const Prefix::State& state, std::size_t length,
                                 const Match& match) const noexcept try {
  PrefixHeader part = header_of(state, *state.pin);
  part.tokens.resize(length);
  part.annotation.insert(0, kUnfinishedMark);
  put(state, part, match, {});
} catch (...) {  // NOLINT(bugprone-empty-catch): the caller is to hear of its cancellation instead.
}

Pending<Prefix> PrefixMaker::from_embeddings(std::span<const float> embeddings,
                                             const std::optional<Prefix>& after) const {
  if (!engine_->takes_input_vectors()) {
    throw InputError(
        "This model looks each token up again in every layer, so input vectors cannot stand for "
        "tokens. Make the prefix from text.");
  }
  const Prompt prompt = {.prefix = after};
  const CheckedPrompt checked(*engine_, prompt);
  const std::size_t width = engine_->info().hidden_size;
  check_embeddings(embeddings, width);
  const std::size_t count = embeddings.size() / width;
  checked.check_holds(checked.size() + count);

  const Token id = engine_->new_private_id();
  TaskInput input = checked.task_input(checked.size());
  input.sequence.tokens.assign(count, id);
  input.sequence.reach += count;

  PrefixIds ids = checked.ids();
  ids.tokens.resize(checked.size() + count, kNoToken);
  ids.cache_ids.resize(checked.size() + count, id);
  return compute(std::make_shared<EmbeddingTask>(std::move(input), embeddings, width),
                 std::make_shared<const PrefixIds>(std::move(ids)));
}

Pending<Prefix> PrefixMaker::from_keys(std::span<const LayerKeysValues> layers, std::size_t length,
                                       std::vector<Token> tokens) const {
  if (!tokens.empty() && tokens.size() != length) {
    throw InputError(concat("There are ", tokens.size(), " token ids for ", length,
                            " cached positions. Give one id for each, or none."));
  }
  check_token_ids(tokens, engine_->info().vocab_size, "token_ids");
  StateSource source = host_states(layers, length, engine_->provenance().shape);
  tokens.resize(length, kNoToken);
  return import({.tokens = std::move(tokens),
                 .cache_ids = std::vector<Token>(length, engine_->new_private_id()),
                 .first_hidden = length},
                {.source = std::move(source)});
}

Prefix PrefixMaker::from_adapter(const std::filesystem::path& folder,
                                 const Watcher& watcher) const {
  const StateShape& shape = engine_->provenance().shape;
  const LearnedPrefix learned = read_learned_prefix(folder, shape);
  if (!learned.embeddings.empty()) return from_embeddings(learned.embeddings, {}).get(watcher);

  const std::size_t size = learned.length * shape.common_layer().width();
  const std::span<const float> all = learned.keys_values;
  std::vector<LayerKeysValues> layers(shape.layers.size());
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    layers[layer] = {all.subspan(2 * layer * size, size),
                     all.subspan((2 * layer + 1) * size, size)};
  }
  return from_keys(layers, learned.length, {}).get(watcher);
}

Pending<Prefix> PrefixMaker::from_file(const std::filesystem::path& file) const {
  const auto opened = std::make_shared<const PrefixFile>(file);
  const PrefixHeader& header = opened->header();
  check_provenance(engine_->provenance(), *opened);

  PrefixIds ids = {
      .tokens = header.tokens, .cache_ids = header.tokens, .first_hidden = header.first_hidden};
  if (header.reproducible && engine_->provenance().same_bits(header.provenance)) {
    check_token_ids(ids.cache_ids, engine_->info().vocab_size, "the saved prefix");
  } else {
    std::ranges::fill(ids.cache_ids, engine_->new_private_id());
  }

  // What the cache already has is not imported, but damage there must still be reported.
  const auto unread = std::make_shared<std::vector<bool>>(header.tokens.size(), true);
  const auto unread_snapshots = std::make_shared<std::vector<std::size_t>>(header.snapshots);
  TaskInput input;
  input.source = [opened, unread](std::size_t first, std::size_t count, TokenStates& out) {
    opened->read(first, count, out);
    std::fill_n(unread->begin() + static_cast<std::ptrdiff_t>(first), count, false);
    return true;
  };
  input.snapshot_source = [opened, unread_snapshots](std::size_t position,
                                                     std::vector<float>& out) {
    std::erase(*unread_snapshots, position);
    return opened->read_snapshot(position, out);
  };
  input.sequence.known_states = header.snapshots;
  const auto check_the_rest = [opened, unread, unread_snapshots] {
    std::vector<float> floats;
    for (const std::size_t position : *unread_snapshots) opened->read_snapshot(position, floats);
    TokenStates ignored;
    for (std::size_t first = 0; first < unread->size(); first += kFileBlockTokens) {
      if ((*unread)[first]) opened->read(first, 1, ignored);
    }
  };
  return PrefixMaker(engine_, header.annotation)
      .import(std::move(ids), std::move(input), check_the_rest);
}

std::shared_ptr<const PrefixPin> PrefixMaker::borrow(const Prefix& prefix,
                                                     const Watcher& watcher) const {
  const Prompt prompt = {.prefix = prefix};
  const CheckedPrompt checked(*engine_, prompt);
  TaskInput input = checked.task_input(checked.size());
  if (input.prefix_pin) return input.prefix_pin;
  input.sequence.is_second_pass = true;
  const auto task = std::make_shared<Task>(std::move(input));
  return compute(task, prefix.state()->ids, /*is_temporary=*/true).get(watcher).state()->pin;
}

Pending<Prefix> PrefixMaker::import(PrefixIds ids, TaskInput input,
                                    std::function<void()> check) const {
  const Prompt nothing;
  CheckedPrompt(*engine_, nothing).check_holds(ids.cache_ids.size());
  const auto shared = std::make_shared<const PrefixIds>(std::move(ids));
  input.true_tokens = {shared, &shared->tokens};
  input.sequence.lease = Lease(engine_->partition());
  input.sequence.tokens = shared->cache_ids;
  input.sequence.reach = input.sequence.importable = input.sequence.size();
  return compute(std::make_shared<Task>(std::move(input)), shared, /*is_temporary=*/false,
                 std::move(check));
}

Pending<Prefix> PrefixMaker::compute(std::shared_ptr<Task> task, Ids ids, bool is_temporary,
                                     std::function<void()> check) const {
  // Made first, so that a cancelled call lets go of whatever it got.
  const auto pin = std::make_shared<PrefixPin>(engine_);
  const auto finish = [maker = *this, ids = std::move(ids), pin, check = std::move(check)](
                          Submission& submission, const Watcher& watcher) {
    const State state = maker.state_of(ids, pin, submission.wait_for_one(watcher));
    if (check) check();
    return Prefix(state);
  };
  return submit<Prefix>(engine_, {std::move(task)}, finish,
                        {.id = pin->id(), .is_temporary = is_temporary});
}

PrefixMaker::State PrefixMaker::state_of(Ids ids, std::shared_ptr<PrefixPin> pin,
                                         Outcome outcome) const {
  pin->pages = std::move(outcome.pinned_pages);
  pin->snapshots = std::move(outcome.pinned_snapshots);
  return std::make_shared<Prefix::State>(Prefix::State{.engine = engine_,
                                                       .ids = std::move(ids),
                                                       .annotation = annotation_,
                                                       .cached_tokens = outcome.cached_tokens,
                                                       .snapshots = positions_of(*pin),
                                                       .pin = std::move(pin)});
}

}  // namespace kvfork
