#pragma once

#include <ucontext.h>

namespace kvfork::amx_traps {

// Runs the thread's next instruction on its software registers, and steps over it. Returns false
// where AMX would fault, and for instructions that no test needs.
bool run_tile_instruction(mcontext_t& thread, bool may_touch_data);

// Linux gives a forked child the configuration, but not the data.
void forget_tile_data();

}  // namespace kvfork::amx_traps
