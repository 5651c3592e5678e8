// The part of a step that brings in states which were computed elsewhere.
#include <algorithm>
#include <variant>

#include "base/allocation.h"
#include "base/text.h"
#include "engine/loop/runner.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

PrefixError not_replayable(std::size_t position) {
  return {
      PrefixError::Kind::kUnusable,
      concat("Position ", position, " was not made from a token, so a hybrid cannot go on from ",
             "among such positions. Use the whole prefix, or make a shorter one.")};
}

}  // namespace

bool Runner::import_states(const Plan& plan) {
  const Profile::Zone zone(model_->profile, Profile::Part::kImporting);
  TokenStates states;
  for (const Turn& turn : plan.turns) {
    if (!turn.imports) continue;
    Request& request = request_of(turn.sequence);
    if (turn.copy) model_->backend->copy_page(*turn.copy);
    const std::size_t end = turn.position + turn.tokens;
    for (std::size_t position = turn.position; position < end; position += states.tokens) {
      const std::size_t slot = position % kPageTokens;
      try {
        if (!request.source(position, std::min(kPageTokens - slot, end - position), states)) {
          request.importable = position;
          return false;
        }
      } catch (...) {
        calls_.end(request, current_error());
        return false;
      }
      model_->backend->import_states(states, request.lease.pages()[position / kPageTokens], slot);
    }
  }
  return true;
}

bool Runner::import_snapshots(const Plan& plan) {
  const Profile::Zone zone(model_->profile, Profile::Part::kImporting);
  std::vector<float> floats;
  for (const Turn& turn : plan.turns) {
    if (!turn.scan || !turn.scan->imports) continue;
    Request& request = request_of(turn.sequence);
    try {
      if (!request.snapshot_source(turn.scan->end, floats)) {
        request.known_states.clear();
        return false;
      }
    } catch (...) {
      calls_.end(request, current_error());
      return false;
    }
    model_->backend->extensions().import_snapshot(floats, turn.scan->to);
  }
  return true;
}

bool Runner::check_replays(const Plan& plan) {
  for (const Turn& turn : plan.turns) {
    Request& request = request_of(turn.sequence);
    for (std::size_t i = 0; i < turn.replayed(); ++i) {
      const RowInput input = request.row_input(turn.scan->start + i);
      const Token* token = std::get_if<Token>(&input);
      if (token == nullptr || static_cast<std::size_t>(*token) < model_->info.vocab_size) continue;
      calls_.end(request, std::make_exception_ptr(not_replayable(turn.scan->start + i)));
      return false;
    }
  }
  return true;
}

}  // namespace kvfork
