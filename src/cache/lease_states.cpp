// How a lease's recurrent state follows it through the tree.
#include "cache/prefix_tree.h"

namespace kvfork {

void Lease::hold_state() {
  if (state_.position() > (held_.empty() ? 0 : held_.back().position())) held_.push_back(state_);
}

std::vector<HeldSnapshot> Lease::held_snapshots() const {
  std::vector<HeldSnapshot> all;
  all.reserve(held_.size());
  for (const Snapshots::Pin& pin : held_) all.push_back({pin.position(), pin->pages});
  return all;
}

// The last full page before that position, or the root.
PrefixTree::Node& PrefixTree::home_of(const Lease& lease, std::size_t position) {
  Node* node = &last_node(lease);
  for (std::size_t depth = lease.pages_.size(); depth > position / kPageTokens; --depth) {
    node = node->parent;
  }
  return *node;
}

void PrefixTree::seek_state(Lease& lease, std::span<const Token> tokens) {
  if (lease.state_.position() > tokens.size()) lease.state_ = {};
  const std::size_t known = lease.state_.position();
  if (known == tokens.size()) return;
  const Node* node = &home_of(lease, tokens.size());
  Snapshots::Snapshot* found = Snapshots::furthest(node->snapshots, tokens);
  for (std::size_t depth = tokens.size() / kPageTokens;
       found == nullptr && depth > known / kPageTokens; --depth) {
    node = node->parent;
    found = Snapshots::furthest(node->snapshots, tokens);
  }
  if (found == nullptr || found->position <= known) return;
  lease.state_ = Snapshots::Pin(snapshots_, *found);
  if (found->rank == Snapshots::Rank::kUsedOnce) found->rank = Snapshots::Rank::kReused;
}

Snapshots::Pin PrefixTree::room_for_state(const Lease& lease, bool may_retreat) {
  const std::size_t pages = snapshot_policy().pages;
  // The new tokens may need a page too.
  const bool is_last_resort = available_pages() <= pages && lease.state_ && lease.state_->pins == 1;
  if (!may_retreat && (lease.owns_state() || is_last_resort)) return lease.state_;
  if (available_pages() < pages + (may_retreat ? 1 : 0)) return {};
  while (capacity() - used_pages() < pages) evict();
  return snapshots_.make();
}

void PrefixTree::move_state(Lease& lease, const Snapshots::Pin& room, std::span<const Token> tokens,
                            Snapshots::Rank rank, bool may_retreat) {
  if (lease.state_) snapshots_.read_in_step(lease.state_);
  if (tokens.size() % snapshot_policy().interval == 0) rank = Snapshots::Rank::kRegular;
  snapshots_.place(room, home_of(lease, tokens.size()).snapshots, tokens, rank);
  if (may_retreat) lease.fallback_ = lease.state_;
  lease.state_ = room;
}

}  // namespace kvfork
