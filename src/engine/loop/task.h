#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/batch.h"
#include "kvfork/types.h"
#include "scheduler/sequence.h"
#include "tensor/token_states.h"

namespace kvfork {

class Hold;
struct Call;

// Fills `out` with the states of `count` positions from `first` on. False means that they are to be
// computed after all. What it throws fails the task.
using StateSource = std::function<bool(std::size_t first, std::size_t count, TokenStates& out)>;

// One row of a call: a sequence, what its probes mean, and where their answers go. As it stands, it
// only brings its tokens into the cache. From submission to its end it belongs to the step thread.
class Task : public Sequence {
 public:
  Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  virtual RowInput input(std::size_t position) const { return tokens[position]; }
  // Adds the probe's transient rows and its head rows, and later takes the answers to the latter.
  // What take_probe() throws fails the task.
  virtual void add_probe(std::size_t /*index*/, Batch& /*batch*/) {}
  // Between the layers and the head: the last moment to change what its head rows ask.
  virtual void amend_probes(Batch& /*batch*/) {}
  virtual void take_probe(std::size_t /*index*/, std::span<const Reduced> /*answers*/) {}

  // May append up to `limit` guessed tokens, with their probes, and returns how many.
  virtual std::size_t draft(std::size_t /*limit*/) { return 0; }
  virtual void stop_drafting() {}
  // After a step in which it had a turn or a draft: keeps what was right, and sets up the next
  // step's work, if it has any. Returns how many guesses it kept.
  virtual std::size_t settle(PrefixTree& /*tree*/) noexcept { return 0; }

  virtual Progress progress() const;
  // Under the loop's mutex: shows the caller what is new. True asks to be parked. If it throws,
  // what was new is lost, and a second call does not throw.
  virtual bool publish() { return false; }

  // Counts the prompt's tokens before `found` as cached, and those before `reached` as seen.
  // Returns how many were newly cached.
  std::size_t note_turn(std::size_t found, std::size_t reached);

  Call* owner = nullptr;
  std::size_t prompt_length = 0;  // With the stem.
  std::shared_ptr<const Hold> stem_hold;
  StateSource source;  // Of the importable positions.
  // If not 0, the lease is kept under this id when the task succeeds, and `pages` lists it.
  std::uint64_t hold_id = 0;
  bool hold_is_brief = false;

  // The outcome.
  bool has_ended = false;
  bool was_cancelled = false;
  std::exception_ptr error;
  std::size_t cached_tokens = 0;
  std::vector<PageId> pages;

 protected:
  // The final state of a position that the lease covers.
  HeadRow::Cached hidden_at(std::size_t position) const;

 private:
  friend class Roster;
  friend class Runner;

  std::size_t seen_ = 0;  // The most that has been cached at any time.

  // The roster's.
  bool is_parked_ = false;
  bool has_news_ = false;
  Task* next_news_ = nullptr;
  std::size_t reported_progress_ = 0;

  // The runner's.
  std::size_t drafted_ = 0;
  std::chrono::steady_clock::time_point blocked_since_;
  bool has_restarted_ = false;  // On an emptied cache, for want of one page.
};

}  // namespace kvfork
