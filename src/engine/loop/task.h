// A job's view of the step loop: what it hands in, what it is asked in each step, and what comes of
// it. The loop's own side is a Request, and the caller's a Submission.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/batch.h"
#include "kvfork/types.h"
#include "scheduler/sequence.h"
#include "tensor/token_states.h"

namespace kvfork {

class PrefixPin;

// Fills `out` with the states of `count` positions from `first` on. False means that they are to be
// computed after all. What it throws fails the task.
using StateSource = std::function<bool(std::size_t first, std::size_t count, TokenStates& out)>;
// The same for a hybrid's recurrent state at that position.
using SnapshotSource = std::function<bool(std::size_t position, std::vector<float>& out)>;

struct TaskInput {
  Sequence sequence;
  std::shared_ptr<const PrefixPin> prefix_pin;
  StateSource source;  // Of the importable positions.
  SnapshotSource snapshot_source;
  // What the first positions were made from, where the sequence has private ids. A replay needs it.
  std::shared_ptr<const std::vector<Token>> true_tokens;
  // Unless it is empty, the task's head rows get the logits of these tokens alone.
  std::vector<Token> head_tokens;
  // The first token after the prefix, if the sequence has another id in its place.
  std::optional<Token> first_token;
  // It and this many tasks less one after it are peers: they go on in rounds, and end together.
  std::size_t peers = 0;
};

struct Outcome {
  bool has_ended = false;
  bool was_cancelled = false;
  std::exception_ptr error;
  std::size_t cached_tokens = 0;
  std::vector<PageId> pinned_pages;
  std::vector<HeldSnapshot> pinned_snapshots;
};

// What a sequence's probes mean, and where their answers go. As it stands, a task only brings its
// tokens into the cache. The step thread calls the virtual functions, so jobs override them in
// private, and offer their callers only results.
class Task {
 public:
  explicit Task(TaskInput input = {}) : input_(std::move(input)) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  // Once, when it is submitted.
  TaskInput take_input() { return std::move(input_); }

  virtual RowInput row_input(const Sequence& sequence, std::size_t position) const {
    return sequence.tokens[position];
  }
  // May tap the rows of its chunk.
  virtual void add_taps(const Chunk&, Batch&) {}
  // Adds the probe's transient rows and its head rows, and later takes the answers to the latter.
  // What take_probe() throws fails the task.
  virtual void add_probe(const Sequence&, std::size_t /*index*/, Batch&) {}
  // Between the layers and the head: the last moment to change what its head rows ask.
  virtual void amend_probes(Sequence&, Batch&) {}
  virtual void take_probe(Sequence&, std::size_t /*index*/, std::span<const Reduced> /*answers*/) {}

  // May append up to `limit` guessed tokens, with their probes, and returns how many.
  virtual std::size_t draft(Sequence&, std::size_t /*limit*/) { return 0; }
  virtual void stop_drafting() {}
  // After a step in which it had a turn or a draft: keeps what was right, and sets up the next
  // step's work, if it has any. Returns how many guesses it kept.
  virtual std::size_t settle(Sequence&, PrefixTree&) noexcept { return 0; }
  // Once it and all its peers are blocked, for each in turn: sets up the next round's work, if
  // there is any. What it throws fails them.
  virtual void start_round(Sequence&, PrefixTree&) {}

  // `of_tokens` counts the cached tokens of its prompt, after the prefix.
  virtual Progress progress(const Sequence&, Progress of_tokens) const { return of_tokens; }
  // Under the loop's mutex: shows the caller what is new. True asks to be parked. If it throws,
  // what was new is lost, and a second call does not throw.
  virtual bool publish(const Outcome&) { return false; }

 protected:
  TaskInput& input() { return input_; }  // For a job's constructor to complete.

 private:
  TaskInput input_;
};

using Tasks = std::vector<std::shared_ptr<Task>>;

// Asks for the logits after that many tokens.
inline Probe read_after(std::size_t length) {
  return {.anchor = static_cast<std::uint32_t>(length), .reads = 1};
}

// The final state of a position that the sequence's lease covers.
inline HeadRow::Cached hidden_at(const Sequence& sequence, std::size_t position) {
  return {.page = sequence.lease.pages()[position / kPageTokens], .slot = position % kPageTokens};
}

}  // namespace kvfork
