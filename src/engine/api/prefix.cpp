#include "kvfork/prefix.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/allocation.h"
#include "base/text.h"
#include "engine/jobs/checks.h"
#include "engine/prefix/host_states.h"
#include "engine/prefix/prefix_maker.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

// Calls visit(first position, states) for each page of the prefix.
template <typename Visit>
void for_states(const Prefix& prefix, const Watcher& watcher, const Visit& visit) {
  const Watcher pinning = PinWatcher(watcher);
  const auto pin = PrefixMaker(prefix.state()->engine, {}).borrow(prefix, pinning);
  const StateReader read = reader_of(*prefix.state(), *pin, pinning);
  TokenStates states;
  for (std::size_t first = 0; first < prefix.size(); first += kPageTokens) {
    read(first, std::min(kPageTokens, prefix.size() - first), states);
    visit(first, states);
  }
}

}  // namespace

Prefix::Prefix(std::shared_ptr<State> state) : state_(std::move(state)) {}

std::size_t Prefix::size() const { return tokens().size(); }
std::span<const Token> Prefix::tokens() const { return state_->ids->tokens; }
std::size_t Prefix::cached_tokens() const { return state_->cached_tokens; }
const std::string& Prefix::annotation() const { return state_->annotation; }
std::size_t Prefix::first_hidden() const { return state_->ids->first_hidden; }

std::optional<std::filesystem::path> Prefix::stored_at() const try {
  return state_->stored_at;
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

std::size_t Prefix::nbytes() const {
  const StateShape& shape = state_->engine->provenance().shape;
  return size() * shape.token_bytes() +
         state_->snapshots.size() * shape.snapshot_floats() * sizeof(float);
}

void Prefix::copy_hidden(std::span<float> out, const Watcher& watcher) const try {
  if (first_hidden() > 0) {
    throw PrefixError(
        PrefixError::Kind::kUnusable,
        concat("The first ", first_hidden(), " positions are imported or prefix-tuned ",
               "keys, which have no hidden states. Make the prefix from tokens."));
  }
  const std::size_t width = state_->engine->info().hidden_size;
  check_output(out, size() * width);
  for_states(*this, watcher, [&](std::size_t first, const TokenStates& states) {
    std::ranges::copy(states.hidden, &out[first * width]);
  });
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Prefix::copy_keys_values(std::span<float> out, const Watcher& watcher) const try {
  const StateShape& shape = state_->engine->provenance().shape;
  check_output(out, 2 * shape.layers.size() * shape.common_layer().width() * size());
  for_states(*this, watcher, [&](std::size_t first, const TokenStates& states) {
    spread_keys_values(states, shape, first, size(), out);
  });
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Prefix::save(const std::filesystem::path& file, const Watcher& watcher) const try {
  check_replaceable(file);  // Borrowing may compute the whole prefix.
  const Watcher pinning = PinWatcher(watcher);
  const auto pin = PrefixMaker(state_->engine, {}).borrow(*this, pinning);
  write_prefix_file(file, header_of(*state_, *pin), reader_of(*state_, *pin, pinning),
                    snapshots_of(*state_, *pin, pinning));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

void Prefix::release() const {
  std::shared_ptr<const PrefixPin> pin;  // Outlives the lock, which its destructor takes.
  const auto lock = state_->engine->loop().lock();
  pin = std::move(state_->pin);
  state_->is_released = true;
}

bool Prefix::released() const {
  const auto lock = state_->engine->loop().lock();
  return state_->is_released;
}

}  // namespace kvfork
