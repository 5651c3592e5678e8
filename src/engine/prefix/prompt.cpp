#include "engine/prefix/prompt.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kvfork/error.h"
#include "sampler/settings.h"

namespace kvfork {

CheckedPrompt::CheckedPrompt(Engine& engine, const Prompt& prompt)
    : engine_(&engine), tokens_(prompt.tokens) {
  engine.loop().check_open();
  check_token_ids(tokens_, engine.info().vocab_size, "the text");
  if (prompt.prefix) {
    const Prefix::State& state = *prompt.prefix->state();
    if (!state.engine->has_model_of(engine)) {
      throw PrefixError(
          PrefixError::Kind::kUnusable,
          "The prefix belongs to another model. Make it with this one, or save it and "
          "load it here.");
    }
    if (state.engine->partition() != engine.partition()) {
      throw PrefixError(
          PrefixError::Kind::kUnusable,
          "The prefix belongs to another partition of the model. Make it in this one.");
    }
    const auto lock = engine.loop().lock();
    if (state.is_released) {
      throw PrefixError(PrefixError::Kind::kUnusable, "The prefix was released. Make it again.");
    }
    prefix_ = state.ids;
    pin_ = state.pin;
    snapshots_ = state.snapshots;
  }
  const std::size_t available = prefix_ ? prefix_->tokens.size() : 0;
  prefix_length_ = prompt.prefix_length.value_or(available);
  if (prefix_length_ > available) {
    throw InputError(concat("prefix_length is ", prefix_length_, ", but the prefix has ", available,
                            " tokens."));
  }
}

std::span<const Token> CheckedPrompt::prefix() const {
  return prefix_ ? std::span(prefix_->tokens).first(prefix_length_) : std::span<const Token>();
}

PrefixIds CheckedPrompt::ids() const {
  PrefixIds ids;
  if (prefix_) {
    ids.tokens.assign(prefix_->tokens.data(), prefix_->tokens.data() + prefix_length_);
    ids.cache_ids.assign(prefix_->cache_ids.data(), prefix_->cache_ids.data() + prefix_length_);
    ids.first_hidden = std::min(prefix_->first_hidden, prefix_length_);
  }
  ids.tokens.insert(ids.tokens.end(), tokens_.begin(), tokens_.end());
  ids.cache_ids.insert(ids.cache_ids.end(), tokens_.begin(), tokens_.end());
  return ids;
}

std::size_t CheckedPrompt::first_predicting() const {
  return 1 + (prefix_ ? std::min(prefix_->first_hidden, prefix_length_) : 0);
}

void CheckedPrompt::check_fits(std::size_t length) const {
  check_pages(length, ceil_div(length, kPageTokens));
}

void CheckedPrompt::check_holds(std::size_t length) const {
  check_pages(length, engine_->pages_for(length));
}

void CheckedPrompt::check_pages(std::size_t length, std::size_t pages) const {
  if (length > info().context_length) {
    const std::size_t longest = info().longest_context;
    throw ContextOverflow(concat(
        "The text has ", std::max(length, size()), " tokens",
        prefix_length_ > 0 ? " with its prefix" : "", ", but the model's context holds ",
        info().context_length, ". Shorten it",
        length <= longest ? concat(", or load the model with a context_length of up to ", longest)
                          : "",
        "."));
  }
  if (pages > engine_->page_count()) {
    throw OutOfMemory(concat(
        "A text of ", length, " tokens needs ", format_bytes(pages * engine_->page_bytes()),
        " of cache, but the budget is ", format_bytes(info().memory_budget), ". Raise memory."));
  }
}

void CheckedPrompt::check_predicts(std::size_t length) const {
  if (length == 0) throw InputError("The prompt is empty. Give it at least one token.");
  if (length < first_predicting()) {
    throw PrefixError(
        PrefixError::Kind::kUnusable,
        "Imported and prefix-tuned keys have no hidden states, so they predict nothing "
        "by themselves. Put at least one token after them.");
  }
}

void CheckedPrompt::check_has_head() const {
  if (info().has_head) return;
  throw ModelError(
      "This checkpoint has no lm_head, so it predicts no tokens and gives only hidden states and "
      "embeddings. Choose one that was saved as a causal language model.");
}

void CheckedPrompt::check_layer(std::size_t layer) const {
  if (layer <= info().layers) return;
  throw InputError(concat("There is no layer ", layer, ". Choose from 0, the embeddings, to ",
                          info().layers, "."));
}

TaskInput CheckedPrompt::task_input(std::size_t length, std::size_t own, std::size_t depth,
                                    bool is_private) const {
  TaskInput input = task_input(std::min(length, own));
  if (length <= own) return input;
  Sequence& sequence = input.sequence;
  sequence.reach = length;
  sequence.own_fork = own;
  sequence.depth = depth < info().layers ? depth : kEveryLayer;
  for (std::size_t i = own; i < length; ++i) {
    sequence.tokens.push_back(i < prefix_length_ ? prefix()[i] : tokens_[i - prefix_length_]);
  }
  // Under an id that no token has, these states never answer for plain tokens.
  Token& first = sequence.tokens.front();
  input.first_token = first;
  const std::size_t alias = first + (depth + 1) * info().vocab_size;
  first = is_private || !std::in_range<Token>(alias) ? engine_->new_private_id()
                                                     : static_cast<Token>(alias);
  return input;
}

TaskInput CheckedPrompt::task_input(std::size_t length) const {
  TaskInput input;
  Sequence& sequence = input.sequence;
  sequence.lease = Lease(engine_->partition());
  sequence.reach = length;
  sequence.prefix_length = std::min(prefix_length_, length);
  sequence.tokens.assign(tokens_.data(), tokens_.data() + (length - sequence.prefix_length));
  if (!prefix_) return input;
  sequence.prefix = {prefix_, &prefix_->cache_ids};
  input.true_tokens = {prefix_, &prefix_->tokens};
  input.prefix_pin = pin_;
  sequence.known_states.assign(snapshots_.begin(),
                               std::ranges::upper_bound(snapshots_, sequence.prefix_length));
  if (!pin_) {
    sequence.importable = sequence.prefix_length;
    sequence.own_fork = sequence.prefix_length;  // In case its file has gone.
    import_from_store(input, engine_->store(), prefix_);
  }
  return input;
}

void import_from_store(TaskInput& input, std::shared_ptr<PrefixStore> store,
                       std::shared_ptr<const PrefixIds> ids,
                       std::optional<PrefixStore::Match> match) {
  // Runs read(file), if the file has the tokens up to `end`.
  const auto with_file = [store = std::move(store), ids = std::move(ids),
                          found = std::make_shared<decltype(match)>(std::move(match))](
                             std::size_t end, const auto& read) {
    if (!*found) *found = store->find(ids->tokens);
    if (!*found || end > (*found)->length) return false;
    try {
      return read(*(*found)->file);
    } catch (const PrefixError& error) {
      store->discard(*(*found)->file, error.what());
      return false;
    }
  };
  input.source = [with_file](std::size_t first, std::size_t count, TokenStates& out) {
    return with_file(first + count, [&](const PrefixFile& file) {
      file.read(first, count, out);
      return true;
    });
  };
  input.snapshot_source = [with_file](std::size_t position, std::vector<float>& out) {
    return with_file(position,
                     [&](const PrefixFile& file) { return file.read_snapshot(position, out); });
  };
}

}  // namespace kvfork
