// What the binding files share. They convert, drop the GIL and translate errors, and hold no
// policy. `make lint` derives the stub that mypy reads from their types.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <cstddef>
#include <exception>
#include <initializer_list>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "gil.h"
#include "kvfork/kvfork.h"

namespace kvfork::bindings {

namespace nb = nanobind;
using nb::literals::operator""_a;

void bind_errors();
void bind_generation(nb::module_& module);
void bind_model(nb::module_& module);
void bind_prefix(nb::module_& module);
void bind_scoring(nb::module_& module);
void bind_store(nb::module_& module);

// Lets Python's sets be shared among requests without a copy each.
struct SharedTokens {
  TokenSet ids;
};

inline TokenSet ids_of(const SharedTokens* set) { return set != nullptr ? set->ids : nullptr; }

// Runs work(watcher) without the GIL. The watcher looks for signals, and calls `report` unless that
// is None.
template <typename Work>
auto blocking(nb::handle report, const Work& work) {
  const ReleasedGil gil;
  const Watcher watcher =
      [&gil, report, due = std::chrono::steady_clock::time_point()](Progress progress) mutable {
        // Taking the GIL from a busy thread costs milliseconds.
        const auto now = std::chrono::steady_clock::now();
        if (now < due && progress.done < progress.total) return;
        due = now + std::chrono::milliseconds(40);
        gil.check_in(report, progress);
      };
  return work(watcher);
}

template <typename Call>
std::pair<std::size_t, std::size_t> progress_of(const Call& call) {
  const Progress progress = call.progress();
  return {progress.done, progress.total};
}

template <typename Result>
Result get(Pending<Result>& pending, nb::handle report) {
  return blocking(report, [&](const Watcher& watcher) { return pending.get(watcher); });
}

template <typename Result, typename Get = decltype(&get<Result>)>
void bind_pending(nb::module_& module, const char* name, Get getter = &get<Result>) {
  nb::class_<Pending<Result>>(module, name)
      .def_prop_ro("ready", &Pending<Result>::ready)
      .def_prop_ro("progress", progress_of<Pending<Result>>)
      .def("get", getter, "watcher"_a = nb::none());
}

// A new NumPy array whose elements `fill` sets.
template <typename T, typename Fill>
nb::ndarray<nb::numpy, T> make_array(std::initializer_list<std::size_t> shape, const Fill& fill) {
  std::size_t size = 1;
  for (const std::size_t extent : shape) size *= extent;
  auto data = std::make_unique_for_overwrite<T[]>(size);
  fill(std::span(data.get(), size));
  const nb::capsule owner(data.get(),
                          [](void* array) noexcept { delete[] static_cast<T*>(array); });
  return {data.release(), shape, owner};
}

inline nb::typed<nb::list, std::vector<std::pair<Token, float>>> to_pairs(
    const std::vector<std::vector<TokenLogprob>>& lists) {
  nb::list all;
  for (const std::vector<TokenLogprob>& list : lists) {
    nb::list pairs;
    for (const TokenLogprob& entry : list) pairs.append(nb::make_tuple(entry.token, entry.logprob));
    all.append(pairs);
  }
  return all;
}

// Text from a file or a path may not be UTF-8.
inline nb::str to_text(const std::string& bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(
      bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace"));
}

template <typename Result>
void raise_error(const Result& result) {
  if (result.error) std::rethrow_exception(result.error);
}

}  // namespace kvfork::bindings
