#include "gil.h"

#include <unistd.h>

#include <memory>

namespace kvfork::bindings {
namespace {

// Before 3.14, an exiting interpreter ends any thread that asks for the GIL by unwinding its stack,
// which aborts the process at the first destructor. Here the thread sleeps instead, as it does from
// 3.14 on. `call` uses only Python's C interface, so nothing else can be caught.
template <typename Call>
auto unless_exiting(const Call& call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace

ReleasedGil::~ReleasedGil() {
  unless_exiting([&] { PyEval_RestoreThread(thread_); });
}

void ReleasedGil::check_in(nanobind::handle report, Progress progress) const {
  const bool has_raised = unless_exiting([&] {
    PyEval_RestoreThread(thread_);
    if (PyErr_CheckSignals() == 0 && !report.is_none()) {
      Py_XDECREF(PyObject_CallFunction(report.ptr(), "nn", static_cast<Py_ssize_t>(progress.done),
                                       static_cast<Py_ssize_t>(progress.total)));
    }
    return PyErr_Occurred() != nullptr;
  });
  const auto let_go = [](PyThreadState* /*thread*/) { PyEval_SaveThread(); };
  const std::unique_ptr<PyThreadState, decltype(let_go)> held(thread_, let_go);
  if (has_raised) throw nanobind::python_error();
}

}  // namespace kvfork::bindings
