// The part of a step that brings in states which were computed elsewhere.
#include <algorithm>

#include "base/allocation.h"
#include "engine/loop/runner.h"

namespace kvfork {

bool Runner::import_states(const Plan& plan) {
  TokenStates states;
  for (const Turn& turn : plan.turns) {
    if (!turn.imports) continue;
    const Profile::Zone zone(model_->profile, Profile::Part::kImporting);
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
  std::vector<float> floats;
  for (const Turn& turn : plan.turns) {
    if (!turn.scan || !turn.scan->imports) continue;
    const Profile::Zone zone(model_->profile, Profile::Part::kImporting);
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

}  // namespace kvfork
