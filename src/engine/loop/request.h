#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/operands.h"
#include "engine/loop/task.h"

namespace kvfork {

struct Call;

// The loop's record of one submitted task. The step thread owns it until it has ended.
struct Request : Sequence {
  Request(std::shared_ptr<Task> submitted, TaskInput input, Call& in_call);

  // It is kNoToken where an input vector was, which is not kept.
  RowInput row_input(std::size_t position) const;
  Progress progress() const;
  // Counts the prompt's tokens before `found` as cached, and those before `reached` as seen.
  // Returns how many were newly cached.
  std::size_t note_turn(std::size_t found, std::size_t reached);
  // Frees what only a running request needs: its call may live long after it, and after the model.
  void release() noexcept;

  std::shared_ptr<Task> task;
  Call* owner;
  std::shared_ptr<const PrefixPin> prefix_pin;
  StateSource source;
  SnapshotSource snapshot_source;
  std::shared_ptr<const std::vector<Token>> true_tokens;
  std::vector<Token> head_tokens;
  std::optional<Token> first_token;
  std::span<Request> peers;   // Itself included, or empty.
  std::size_t prompt_length;  // With the prefix.
  std::size_t seen = 0;       // The most that has been cached at any time.
  Outcome outcome;

  // For ActiveCalls.
  bool is_parked = false;
  bool has_update = false;
  Request* next_update = nullptr;
  std::size_t reported_progress = 0;

  // For the Runner.
  std::unique_ptr<const Matrix> head;  // Of head_tokens, from its first turn on.
  std::chrono::steady_clock::time_point blocked_since;
  bool has_restarted = false;  // On an emptied cache, for want of one page.
};

inline Request& request_of(Sequence* sequence) { return static_cast<Request&>(*sequence); }

}  // namespace kvfork
