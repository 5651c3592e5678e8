#pragma once

#include <nanobind/nanobind.h>

#include "kvfork/types.h"

namespace kvfork::bindings {

// Lets go of the GIL while it lives. Unlike nanobind's guard, it is safe in a daemon thread that is
// still in a call when the interpreter exits.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

  // Takes the GIL back for a moment, to run signal handlers and then `report`, unless that is None.
  // Throws what they raise.
  void check_in(nanobind::handle report, Progress progress) const;

 private:
  PyThreadState* thread_;
};

}  // namespace kvfork::bindings
