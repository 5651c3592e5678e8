// Which tokens the cache holds, and in which pages. It never sees their bytes.
//
// A radix tree with one page a node. Only full nodes have children. Two sequences that part within
// a page are siblings with a common start: one went on in place, and the other in a copy.
// Each partition has a root of its own: partitions compete for pages, and share none.
//
// A page is *reused* once a call that did not make it has followed all its tokens. Sharing only its
// first few, as unrelated texts do, is no reuse.
//
// In a hybrid, snapshots take pages from the same pool, and a lease pins the one that it goes on
// from.
//
// If follow() or claim() fails to allocate, the lease keeps what it got, and the step can be rolled
// back.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/page.h"
#include "cache/page_pool.h"
#include "cache/snapshots.h"
#include "kvfork/types.h"

namespace kvfork {

class PrefixTree {
  struct Node;

 public:
  // A path from a root, whose slots can be neither evicted nor overwritten while it lives. It
  // must not outlive the tree.
  class Lease {
   public:
    Lease() = default;
    explicit Lease(std::size_t partition) : partition_(partition) {}
    Lease(Lease&& other) noexcept { swap(other); }
    Lease& operator=(Lease&& other) noexcept {
      swap(other);
      return *this;
    }
    ~Lease() { reset(); }

    std::size_t partition() const { return partition_; }
    std::size_t length() const { return length_; }
    std::span<const PageId> pages() const { return pages_; }
    // Its pages, each divided among the leases that cover it.
    double proportional_pages() const;
    // Makes its pages count as reused.
    void mark_reused() const noexcept;
    // Its state stays in the cache, for whoever goes on from there.
    void reset() noexcept;

    // The recurrent state after some of its tokens.
    const Snapshots::Pin& state() const { return state_; }
    // Whether that may be overwritten.
    bool owns_state() const {
      return state_ && state_->pins == 1 && state_->rank == Snapshots::Rank::kCursor;
    }
    // Pins it for as long as the lease lives.
    void hold_state();
    // By ascending position.
    std::vector<HeldSnapshot> held_snapshots() const;

   private:
    friend class PrefixTree;
    void swap(Lease& other) noexcept;

    PrefixTree* tree_ = nullptr;
    std::size_t partition_ = 0;
    Node* last_ = nullptr;
    std::size_t length_ = 0;
    std::vector<PageId> pages_;
    Snapshots::Pin state_;
    Snapshots::Pin fallback_;  // For retreat().
    std::vector<Snapshots::Pin> held_;
  };

  struct Claim {
    std::size_t count = 0;
    std::optional<PageCopy> copy;  // Must be made before the claimed slots are written.
  };

  explicit PrefixTree(std::size_t capacity, SnapshotPolicy policy = {})
      : pool_(capacity), snapshots_(pool_, clock_, policy) {}
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;

  // In these two, `tokens` is the lease's whole sequence, from position 0. The call 0 reuses
  // nothing.
  //
  // Extends the lease over as many tokens as the tree has, counting those claimed in this step.
  // A spare page that it leaves is freed, if the next one has all of its tokens.
  void follow(Lease& lease, std::span<const Token> tokens, std::uint64_t call = 0);
  // Follows follow(). Adds up to `count` more tokens, evicting as needed; fewer if pages run out.
  // The caller must fill their slots before commit().
  Claim claim(Lease& lease, std::span<const Token> tokens, std::size_t count,
              std::uint64_t call = 0);

  // In these, `tokens` is a start of what the lease covers.
  //
  // Gives the lease the furthest state on that path, counting those that this step is to write.
  void seek_state(Lease& lease, std::span<const Token> tokens);
  // Where its next state can go: over the one that it has, or in new pages. Null if none are left.
  // With `may_retreat`, the state that it has must last until retreat().
  Snapshots::Pin room_for_state(const Lease& lease, bool may_retreat);
  // Gives it the state after those tokens. The caller must write `room` before commit().
  void move_state(Lease& lease, const Snapshots::Pin& room, std::span<const Token> tokens,
                  Snapshots::Rank rank, bool may_retreat);

  // Whether the lease ends within a page that this step is filling.
  bool ends_in_claim(const Lease& lease) const;
  // Ends a step whose claims were filled.
  void commit() noexcept;
  // Ends one whose claims were not. No lease may still cover any of them.
  void roll_back() noexcept;

  // Shortens a lease, and drops what it gives up unless another needs that. Between steps only.
  void retreat(Lease& lease, std::size_t length) noexcept;
  // Drops every token that no lease covers. Between steps only.
  void clear() noexcept;
  // Keeps the last `pages` of those that were never reused and that no lease covers. Texts shorter
  // than a page, which cost little to compute again, keep an eighth of that. Between steps only.
  void trim(std::size_t pages) noexcept;
  // Those that were once used and now are not, ascending.
  std::vector<PageId> idle_pages() { return pool_.idle(); }
  // How many of those have been used since idle_pages() last gave them.
  std::size_t newly_idle_pages() const { return pool_.newly_idle(); }

  std::size_t capacity() const { return pool_.capacity(); }
  std::size_t used_pages() const { return pool_.used(); }
  std::size_t leased_pages() const { return leased_.size() + snapshots_.pinned_pages(); }
  const SnapshotPolicy& snapshot_policy() const { return snapshots_.policy(); }
  // Free or evictable.
  std::size_t available_pages() const { return capacity() - leased_pages(); }

 private:
  // Lexicographic, so the sibling with the longest match is next to where a key would go.
  struct ByTokens {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    bool operator()(const Node* a, const Node* b) const;
    bool operator()(const Node* a, std::span<const Token> b) const;
    bool operator()(std::span<const Token> a, const Node* b) const;
  };

  struct Node {
    Node* parent = nullptr;  // Null in a root.
    std::multiset<Node*, ByTokens> children;
    std::multiset<Node*, ByTokens>::iterator among_siblings;
    std::list<Node>::iterator self;  // In leased_, or in idle_list().

    PageId page = 0;
    std::size_t size = 0;
    std::array<Token, kPageTokens> slots{};
    std::size_t pins = 0;
    std::array<std::uint32_t, kPageTokens + 1> pins_by_length{};  // By how many slots they cover.
    bool is_claimed = false;
    std::uint64_t maker = 0;  // A call.
    bool is_reused = false;   // If so, its ancestors are too.
    bool is_short = false;    // Whether it was a root's child, and not full, as it went idle.
    std::uint64_t idle_since = 0;
    Snapshots::Home snapshots;  // Only a root or a full node has any.

    std::span<const Token> tokens() const { return std::span(slots).first(size); }
    std::size_t pinned_size() const;
    bool is_spare() const { return pins == 0 && !is_claimed && !is_reused; }
  };
  // A node, and a number of its slots.
  using Extent = std::pair<Node*, std::size_t>;

  std::list<Node>& idle_list(const Node& node);
  void make_idle(Node& node, std::list<Node>& from);
  // Erases whichever has been idle for longer. False if both are null.
  bool erase_older(Node* node, Snapshots::Snapshot* snapshot);
  // False if nothing is idle.
  bool evict();
  void pin(Extent extent);
  void unpin(Extent extent);
  Node& last_node(const Lease& lease);
  Node& home_of(const Lease& lease, std::size_t position);
  static Extent last_extent(const Lease& lease);
  void push(Lease& lease, Extent extent);
  void pop(Lease& lease);
  void replace_last(Lease& lease, Extent extent);

  static Extent best_child(const Node& parent, std::span<const Token> tokens);
  Node* add_child(Node& parent);
  Node* writable_node(Lease& lease, Claim& claim);
  void rewrite(Node& node, std::span<const Token> tokens);
  void shrink(Node& node, std::size_t size);
  void erase(Node& node);
  void erase_snapshots(Node& node);
  void release_copy_sources();

  PagePool pool_;
  std::unordered_map<std::size_t, Node> roots_;  // By partition.
  std::list<Node> leased_;
  // The idle ones, the least recently used first. A lease lets go of its leaf first, so the oldest
  // of the fronts has no children, and neither has that of used_once_.
  std::list<Node> reused_;
  std::list<Node> used_once_;
  std::list<Node> short_;  // These too were used once.
  std::uint64_t clock_ = 0;

  // This step's claims, each with the size to go back to, and the sources of its copies.
  std::vector<Extent> claims_;
  std::vector<Extent> copy_sources_;

  Snapshots snapshots_;  // Last, as its own pins end in the nodes.
};

using Lease = PrefixTree::Lease;

}  // namespace kvfork
