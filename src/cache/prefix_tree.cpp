#include "cache/prefix_tree.h"

#include <algorithm>
#include <initializer_list>
#include <iterator>

#include "base/allocation.h"

namespace kvfork {
namespace {

// Short texts keep one in this many of the pages that trim() leaves.
constexpr std::size_t kPagesPerShortText = 8;

// The node or snapshot that has been idle for longest, or null.
template <typename Entry>
Entry* oldest(std::initializer_list<std::list<Entry>*> lists) {
  Entry* found = nullptr;
  for (std::list<Entry>* list : lists) {
    if (list->empty()) continue;
    if (found == nullptr || list->front().idle_since < found->idle_since) found = &list->front();
  }
  return found;
}

}  // namespace

void Lease::reset() noexcept {
  held_.clear();
  fallback_ = {};
  if (owns_state()) state_->rank = Snapshots::Rank::kUsedOnce;
  state_ = {};
  while (length_ > 0) tree_->pop(*this);
}

double Lease::proportional_pages() const {
  double pages = 0;
  for (const Node* node = last_; length_ > 0 && node->parent != nullptr; node = node->parent) {
    pages += 1 / static_cast<double>(node->pins);
  }
  return pages;
}

void Lease::mark_reused() const noexcept {
  for (Node* node = last_; length_ > 0 && node->parent != nullptr; node = node->parent) {
    if (std::exchange(node->is_reused, true)) return;
  }
}

void Lease::swap(Lease& other) noexcept {
  std::swap(tree_, other.tree_);
  std::swap(partition_, other.partition_);
  std::swap(last_, other.last_);
  std::swap(length_, other.length_);
  std::swap(pages_, other.pages_);
  std::swap(state_, other.state_);
  std::swap(fallback_, other.fallback_);
  std::swap(held_, other.held_);
}

bool PrefixTree::ByTokens::operator()(const Node* a, const Node* b) const {
  return std::ranges::lexicographical_compare(a->tokens(), b->tokens());
}
bool PrefixTree::ByTokens::operator()(const Node* a, std::span<const Token> b) const {
  return std::ranges::lexicographical_compare(a->tokens(), b);
}
bool PrefixTree::ByTokens::operator()(std::span<const Token> a, const Node* b) const {
  return std::ranges::lexicographical_compare(a, b->tokens());
}

std::size_t PrefixTree::Node::pinned_size() const {
  std::size_t length = size;
  while (length > 0 && pins_by_length[length] == 0) --length;
  return length;
}

std::list<PrefixTree::Node>& PrefixTree::idle_list(const Node& node) {
  if (node.is_reused) return reused_;
  return node.is_short ? short_ : used_once_;
}

void PrefixTree::make_idle(Node& node, std::list<Node>& from) {
  node.is_short = node.parent->parent == nullptr && node.size < kPageTokens;
  node.idle_since = ++clock_;
  idle_list(node).splice(idle_list(node).end(), from, node.self);
}

bool PrefixTree::erase_older(Node* node, Snapshots::Snapshot* snapshot) {
  if (snapshot != nullptr && (node == nullptr || snapshot->idle_since < node->idle_since)) {
    snapshots_.erase(*snapshot);
  } else if (node != nullptr) {
    erase(*node);
  }
  return node != nullptr || snapshot != nullptr;
}

bool PrefixTree::evict() {
  using enum Snapshots::Rank;
  return erase_older(oldest({&reused_, &used_once_, &short_}),
                     oldest({&snapshots_.idle(kReused), &snapshots_.idle(kUsedOnce)})) ||
         erase_older(nullptr, oldest({&snapshots_.idle(kRegular)}));
}

void PrefixTree::pin(Extent extent) {
  const auto [node, length] = extent;
  ++node->pins_by_length[length];
  if (node->pins++ == 0) leased_.splice(leased_.end(), idle_list(*node), node->self);
}

void PrefixTree::unpin(Extent extent) {
  const auto [node, length] = extent;
  --node->pins_by_length[length];
  if (--node->pins == 0) make_idle(*node, leased_);
}

PrefixTree::Node& PrefixTree::last_node(const Lease& lease) {
  return lease.length_ == 0 ? roots_[lease.partition_] : *lease.last_;
}

PrefixTree::Extent PrefixTree::last_extent(const Lease& lease) {
  return {lease.last_, (lease.length_ - 1) % kPageTokens + 1};
}

void PrefixTree::push(Lease& lease, Extent extent) {
  lease.pages_.push_back(extent.first->page);
  pin(extent);
  lease.tree_ = this;
  lease.last_ = extent.first;
  lease.length_ += extent.second;
}

void PrefixTree::pop(Lease& lease) {
  const Extent extent = last_extent(lease);
  lease.last_ = extent.first->parent;
  lease.length_ -= extent.second;
  lease.pages_.pop_back();
  unpin(extent);
}

// Makes `extent` the lease's page at the depth where it is still growing.
void PrefixTree::replace_last(Lease& lease, Extent extent) {
  if (lease.length_ % kPageTokens != 0) pop(lease);
  push(lease, extent);
}

PrefixTree::Extent PrefixTree::best_child(const Node& parent, std::span<const Token> tokens) {
  Extent best = {nullptr, 0};
  const auto consider = [&](Node* child) {
    const std::size_t agreeing =
        std::ranges::mismatch(tokens, child->tokens()).in1 - tokens.begin();
    if (agreeing > best.second) best = {child, agreeing};
  };
  const auto next = parent.children.lower_bound(tokens);
  if (next != parent.children.end()) consider(*next);
  if (next != parent.children.begin()) consider(*std::prev(next));
  return best;
}

void PrefixTree::follow(Lease& lease, std::span<const Token> tokens, std::uint64_t call) {
  while (lease.length_ < tokens.size()) {
    const std::size_t slot = lease.length_ % kPageTokens;
    const Node& parent = slot == 0 ? last_node(lease) : *lease.last_->parent;
    const auto rest = tokens.subspan(lease.length_ - slot);
    const Extent match = best_child(parent, rest.first(std::min(rest.size(), kPageTokens)));
    if (match.second <= slot) return;
    Node* const left = slot == 0 ? nullptr : lease.last_;
    replace_last(lease, match);
    // Its sibling has all of its tokens. A beam leaves such a page whenever it changes branch.
    if (left != nullptr && left->size == slot && left->is_spare()) erase(*left);
    const bool is_whole = match.second == match.first->size;
    if (is_whole && call != 0 && call != match.first->maker) lease.mark_reused();
    if (match.second < kPageTokens) return;
  }
}

PrefixTree::Claim PrefixTree::claim(Lease& lease, std::span<const Token> tokens, std::size_t count,
                                    std::uint64_t call) {
  Claim claim;
  while (claim.count < count) {
    make_room(claims_);
    make_room(copy_sources_);
    make_room(lease.pages_);
    Node* const node = writable_node(lease, claim);
    if (node == nullptr) break;
    const std::size_t slot = lease.length_ % kPageTokens;
    const std::size_t more = std::min(count - claim.count, kPageTokens - slot);
    // A node that this claim made has nothing to go back to.
    claims_.emplace_back(node, node == lease.last_ ? slot : 0);
    node->is_claimed = true;
    node->maker = call;
    rewrite(*node, tokens.subspan(lease.length_ - slot, slot + more));
    replace_last(lease, {node, slot + more});
    claim.count += more;
  }
  return claim;
}

// The node in which the lease may write its next slot, or null if that takes a page and none is
// left.
PrefixTree::Node* PrefixTree::writable_node(Lease& lease, Claim& claim) {
  const std::size_t slot = lease.length_ % kPageTokens;
  if (slot == 0) return add_child(last_node(lease));

  Node* const node = lease.last_;
  if (node->size == slot) return node;
  if (Node* const sibling = add_child(*node->parent)) {
    claim.copy = PageCopy{.from = node->page, .to = sibling->page};
    pin(copy_sources_.emplace_back(node, slot));
    return sibling;
  }
  // With nothing left to evict, the slots that no lease covers are the last thing to give up.
  return node->pinned_size() == slot ? node : nullptr;
}

PrefixTree::Node* PrefixTree::add_child(Node& parent) {
  if (pool_.is_empty() && !evict()) return nullptr;
  std::list<Node> made(1);
  Node& node = made.front();
  node.among_siblings = parent.children.insert(&node);
  node.self = made.begin();
  node.parent = &parent;
  node.page = pool_.take();
  make_idle(node, made);
  return &node;
}

void PrefixTree::rewrite(Node& node, std::span<const Token> tokens) {
  erase_snapshots(node);
  auto entry = node.parent->children.extract(node.among_siblings);
  if (tokens.data() != node.slots.data()) std::ranges::copy(tokens, node.slots.begin());
  node.size = tokens.size();
  node.among_siblings = node.parent->children.insert(std::move(entry));
}

void PrefixTree::erase_snapshots(Node& node) {
  while (!node.snapshots.empty()) snapshots_.erase(*node.snapshots.front());
}

void PrefixTree::erase(Node& node) {
  erase_snapshots(node);
  node.parent->children.erase(node.among_siblings);
  pool_.give_back(node.page);
  idle_list(node).erase(node.self);
}

bool PrefixTree::ends_in_claim(const Lease& lease) const {
  return lease.length_ % kPageTokens != 0 && lease.last_->is_claimed;
}

void PrefixTree::release_copy_sources() {
  for (const Extent& source : copy_sources_) {
    unpin(source);
    // If its ancestors went idle before it, they must follow it again.
    for (Node* node = source.first->parent; node->parent != nullptr && node->pins == 0;
         node = node->parent) {
      make_idle(*node, idle_list(*node));
    }
  }
  copy_sources_.clear();
}

void PrefixTree::commit() noexcept {
  snapshots_.end_step(/*has_written=*/true);
  release_copy_sources();
  for (const Extent& claim : claims_) claim.first->is_claimed = false;
  claims_.clear();
}

void PrefixTree::roll_back() noexcept {
  snapshots_.end_step(/*has_written=*/false);
  release_copy_sources();
  for (; !claims_.empty(); claims_.pop_back()) {
    const auto [node, size] = claims_.back();
    node->is_claimed = false;
    shrink(*node, size);
  }
}

void PrefixTree::shrink(Node& node, std::size_t size) {
  if (size == 0) {
    erase(node);
  } else if (size < node.size) {
    rewrite(node, node.tokens().first(size));
  }
}

void PrefixTree::retreat(Lease& lease, std::size_t length) noexcept {
  if (lease.state_.position() > length) lease.state_ = lease.fallback_;
  lease.fallback_ = {};
  while (lease.length_ > length) {
    Node& node = *lease.last_;
    pop(lease);
    if (lease.length_ < length) push(lease, {&node, length - lease.length_});
    if (node.children.empty()) shrink(node, node.pinned_size());
  }
}

void PrefixTree::trim(std::size_t pages) noexcept {
  const SnapshotPolicy& policy = snapshot_policy();
  std::list<Snapshots::Snapshot>& snapshots = snapshots_.idle(Snapshots::Rank::kUsedOnce);
  const auto taken = [&] {
    // Regular snapshots go with their homes.
    const std::size_t regular =
        policy.pages == 0 ? 0 : used_once_.size() * kPageTokens / policy.interval * policy.pages;
    return used_once_.size() + short_.size() + regular + snapshots.size() * policy.pages;
  };
  while (short_.size() > pages / kPagesPerShortText) erase(short_.front());
  while (taken() > pages) erase_older(oldest({&used_once_, &short_}), oldest({&snapshots}));
}

void PrefixTree::clear() noexcept {
  while (evict()) {
  }
  for (Node& node : leased_) shrink(node, node.pinned_size());
}

}  // namespace kvfork
