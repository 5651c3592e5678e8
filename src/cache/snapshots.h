// Which recurrent states the cache holds, and in which pages. Like the tree, it never sees their
// bytes.
//
// A snapshot is the state after a run of tokens. Its home is the last full page of that run, and it
// notes the few tokens beyond. So it serves every path that starts that way, whichever copy of the
// next page the path goes on in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <span>
#include <utility>
#include <vector>

#include "base/page.h"
#include "cache/page_pool.h"
#include "kvfork/types.h"

namespace kvfork {

// Both are 0 for a model that has no recurrent state.
struct SnapshotPolicy {
  std::size_t pages = 0;     // That one takes.
  std::size_t interval = 0;  // One is kept at each multiple of this position. It is whole pages.
};

class Snapshots {
 public:
  // What becomes of one that nobody pins.
  enum class Rank : std::uint8_t {
    kUsedOnce,  // These two wait their turn among the tree's pages of the same names.
    kReused,
    kRegular,  // It is at a multiple of the interval, and goes with its home or as a last resort.
    kCursor,   // It follows a running sequence, and goes at once.
  };
  struct Snapshot;
  using Home = std::list<Snapshot*>;

  struct Snapshot {
    std::vector<PageId> pages;
    std::size_t position = 0;
    std::array<Token, kPageTokens> tail{};  // The first position % kPageTokens count.
    Rank rank = Rank::kCursor;
    bool is_pending = false;  // The step at hand writes it.

    std::size_t pins = 0;
    std::uint64_t idle_since = 0;
    std::list<Snapshot>::iterator self;
    Home* home = nullptr;
    Home::iterator at_home;
  };

  // Keeps a snapshot from eviction. It must not outlive the tree, and a lease must cover the
  // snapshot's home for as long as pages may be evicted.
  class Pin {
   public:
    Pin() = default;
    Pin(Snapshots& owner, Snapshot& snapshot) noexcept;
    Pin(const Pin& other) noexcept;
    Pin(Pin&& other) noexcept
        : owner_(other.owner_), snapshot_(std::exchange(other.snapshot_, nullptr)) {}
    Pin& operator=(Pin other) noexcept {
      std::swap(owner_, other.owner_);
      std::swap(snapshot_, other.snapshot_);
      return *this;
    }
    ~Pin();

    explicit operator bool() const { return snapshot_ != nullptr; }
    Snapshot* get() const { return snapshot_; }
    Snapshot* operator->() const { return snapshot_; }
    // With no snapshot, these are those of the state before any token.
    std::size_t position() const { return snapshot_ != nullptr ? snapshot_->position : 0; }
    std::span<const PageId> pages() const {
      return snapshot_ != nullptr ? snapshot_->pages : std::span<const PageId>();
    }

   private:
    Snapshots* owner_ = nullptr;
    Snapshot* snapshot_ = nullptr;
  };

  // `clock` is the tree's.
  Snapshots(PagePool& pool, std::uint64_t& clock, SnapshotPolicy policy)
      : pool_(&pool), clock_(&clock), policy_(policy) {}
  Snapshots(const Snapshots&) = delete;
  Snapshots& operator=(const Snapshots&) = delete;

  const SnapshotPolicy& policy() const { return policy_; }
  std::size_t pinned_pages() const { return pinned_.size() * policy_.pages; }
  // Those of that rank that nobody pins, the least recently used first.
  std::list<Snapshot>& idle(Rank rank) { return idle_[static_cast<std::size_t>(rank)]; }

  // Whether `tokens`, a path through its home, leads to it.
  static bool lies_on(const Snapshot& snapshot, std::span<const Token> tokens);
  // The furthest of those, or null.
  static Snapshot* furthest(const Home& home, std::span<const Token> tokens);

  // A cursor that lies nowhere yet. The pool must have the pages.
  Pin make();
  // Makes it the state after `tokens`, which the step at hand is to write.
  void place(const Pin& pin, Home& home, std::span<const Token> tokens, Rank rank);
  // Nobody may pin it.
  void erase(Snapshot& snapshot) noexcept;
  // Pins what the step at hand reads, until it ends.
  void read_in_step(const Pin& pin) { in_step_.push_back(pin); }
  // What was pending and is not written goes, once its last pin does.
  void end_step(bool has_written) noexcept;

 private:
  PagePool* pool_;
  std::uint64_t* clock_;
  SnapshotPolicy policy_;
  std::list<Snapshot> pinned_;
  std::array<std::list<Snapshot>, 4> idle_;  // By rank.
  Home nowhere_;
  std::vector<Pin> in_step_;
};

}  // namespace kvfork
