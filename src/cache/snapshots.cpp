#include "cache/snapshots.h"

#include <algorithm>

namespace kvfork {

Snapshots::Pin::Pin(Snapshots& owner, Snapshot& snapshot) noexcept
    : owner_(&owner), snapshot_(&snapshot) {
  if (snapshot.pins++ > 0) return;
  owner.pinned_.splice(owner.pinned_.end(), owner.idle(snapshot.rank), snapshot.self);
}

Snapshots::Pin::Pin(const Pin& other) noexcept : owner_(other.owner_), snapshot_(other.snapshot_) {
  if (snapshot_ != nullptr) ++snapshot_->pins;
}

Snapshots::Pin::~Pin() {
  if (snapshot_ == nullptr || --snapshot_->pins > 0) return;
  std::list<Snapshot>& idle = owner_->idle(snapshot_->rank);
  idle.splice(idle.end(), owner_->pinned_, snapshot_->self);
  snapshot_->idle_since = ++*owner_->clock_;
  if (snapshot_->rank == Rank::kCursor) owner_->erase(*snapshot_);
}

bool Snapshots::lies_on(const Snapshot& snapshot, std::span<const Token> tokens) {
  const std::size_t beyond = snapshot.position % kPageTokens;
  return snapshot.position <= tokens.size() &&
         std::ranges::equal(std::span(snapshot.tail).first(beyond),
                            tokens.first(snapshot.position).last(beyond));
}

Snapshots::Snapshot* Snapshots::furthest(const Home& home, std::span<const Token> tokens) {
  Snapshot* best = nullptr;
  for (Snapshot* each : home) {
    const bool is_further = best == nullptr || each->position > best->position;
    if (is_further && lies_on(*each, tokens)) best = each;
  }
  return best;
}

Snapshots::Pin Snapshots::make() {
  std::list<Snapshot> made(1);
  Snapshot& snapshot = made.front();
  snapshot.pages.resize(policy_.pages);
  snapshot.at_home = nowhere_.insert(nowhere_.end(), &snapshot);
  snapshot.home = &nowhere_;
  snapshot.self = made.begin();
  for (PageId& page : snapshot.pages) page = pool_->take();
  std::ranges::sort(snapshot.pages);  // So that it streams from memory.
  idle(snapshot.rank).splice(idle(snapshot.rank).end(), made);
  return {*this, snapshot};
}

void Snapshots::place(const Pin& pin, Home& home, std::span<const Token> tokens, Rank rank) {
  in_step_.push_back(pin);
  Snapshot& snapshot = *pin.get();
  // A replay may pass a state that is kept already.
  const Snapshot* const twin = furthest(home, tokens);
  const bool is_doubled = twin != nullptr && twin->position == tokens.size();
  snapshot.rank = is_doubled && twin->rank != Rank::kCursor ? Rank::kCursor : rank;
  snapshot.position = tokens.size();
  std::ranges::copy(tokens.last(tokens.size() % kPageTokens), snapshot.tail.begin());
  snapshot.is_pending = true;
  home.splice(home.end(), *snapshot.home, snapshot.at_home);
  snapshot.home = &home;
}

void Snapshots::erase(Snapshot& snapshot) noexcept {
  for (const PageId page : snapshot.pages) pool_->give_back(page);
  snapshot.home->erase(snapshot.at_home);
  idle(snapshot.rank).erase(snapshot.self);
}

void Snapshots::end_step(bool has_written) noexcept {
  for (const Pin& pin : in_step_) {
    if (std::exchange(pin->is_pending, false) && !has_written) pin->rank = Rank::kCursor;
  }
  in_step_.clear();
}

}  // namespace kvfork
