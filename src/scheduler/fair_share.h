// Who gives way when running sequences or pages are short.
#pragma once

#include <vector>

#include "scheduler/sequence.h"

namespace kvfork {

// How much of one resource a sequence has, or wants.
struct Holding {
  Sequence* sequence = nullptr;
  double amount = 0;
};

// The sequences to preempt so that `lacking` is freed for `wanted`; none if that cannot be done
// fairly. `held` lists the running sequences, the oldest first.
//
// The partition that has the most gives way, and failing that the call that has the most in the
// wanting sequence's own. It must be left with no less than the taker, so it never takes anything
// back.
std::vector<Sequence*> choose_preempted(std::vector<Holding> held, Holding wanted, double lacking);

}  // namespace kvfork
