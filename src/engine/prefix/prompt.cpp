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
    stem_ = state.lineage;
    hold_ = state.hold;
  }
  const std::size_t available = stem_ ? stem_->tokens.size() : 0;
  stem_length_ = prompt.prefix_length.value_or(available);
  if (stem_length_ > available) {
    throw InputError(
        concat("prefix_length is ", stem_length_, ", but the prefix has ", available, " tokens."));
  }
}

std::span<const Token> CheckedPrompt::stem() const {
  return stem_ ? std::span(stem_->tokens).first(stem_length_) : std::span<const Token>();
}

Lineage CheckedPrompt::lineage() const {
  Lineage lineage;
  if (stem_) {
    lineage.tokens.assign(stem_->tokens.data(), stem_->tokens.data() + stem_length_);
    lineage.keys.assign(stem_->keys.data(), stem_->keys.data() + stem_length_);
    lineage.first_hidden = std::min(stem_->first_hidden, stem_length_);
  }
  lineage.tokens.insert(lineage.tokens.end(), tokens_.begin(), tokens_.end());
  lineage.keys.insert(lineage.keys.end(), tokens_.begin(), tokens_.end());
  return lineage;
}

std::size_t CheckedPrompt::first_predicting() const {
  return 1 + (stem_ ? std::min(stem_->first_hidden, stem_length_) : 0);
}

void CheckedPrompt::check_fits(std::size_t length) const {
  if (length > info().context_length) {
    throw ContextOverflow(concat("The text has ", std::max(length, size()), " tokens",
                                 stem_length_ > 0 ? " with its prefix" : "", ", but the model's ",
                                 "context holds ", info().context_length, ". Shorten it."));
  }
  if (const std::size_t pages = ceil_div(length, kPageTokens); pages > engine_->page_count()) {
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

void CheckedPrompt::start(Task& task, std::size_t length) const {
  task.lease = Lease(engine_->partition());
  task.prompt_length = task.reach = length;
  task.stem_length = std::min(stem_length_, length);
  task.tokens.assign(tokens_.data(), tokens_.data() + (length - task.stem_length));
  if (!stem_) return;
  task.stem = {stem_, &stem_->keys};
  task.stem_hold = hold_;
  if (!hold_) {
    task.importable = task.stem_length;
    task.source = stored_states(engine_->store(), stem_);
  }
}

StateSource stored_states(std::shared_ptr<PrefixStore> store,
                          std::shared_ptr<const Lineage> lineage,
                          std::optional<PrefixStore::Match> match) {
  return [store = std::move(store), lineage = std::move(lineage), match = std::move(match)](
             std::size_t first, std::size_t count, TokenStates& out) mutable {
    if (!match) match = store->find(lineage->tokens);
    if (!match || first + count > match->length) return false;
    try {
      match->file->read(first, count, out);
      return true;
    } catch (const PrefixError& error) {
      store->discard(*match->file, error.what());
      return false;
    }
  };
}

}  // namespace kvfork
