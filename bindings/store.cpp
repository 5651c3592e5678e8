#include "bindings.h"

namespace kvfork::bindings {
namespace {

auto text_of(std::string PrefixFileInfo::* field) {
  return [field](const PrefixFileInfo& info) { return to_text(info.*field); };
}

double last_used(const PrefixFileInfo& info) {
  return std::chrono::duration<double>(info.last_used.time_since_epoch()).count();
}

void verify(const std::filesystem::path& file, nb::handle report) {
  blocking(report, [&](const Watcher& watcher) { verify_prefix_file(file, watcher); });
}

}  // namespace

void bind_store(nb::module_& module) {
  nb::class_<PrefixFileInfo>(module, "PrefixFileInfo")
      .def_ro("path", &PrefixFileInfo::path)
      .def_ro("bytes", &PrefixFileInfo::bytes)
      .def_prop_ro("last_used", last_used)
      .def_prop_ro("problem", text_of(&PrefixFileInfo::problem))
      .def_prop_ro("model", text_of(&PrefixFileInfo::model))
      .def_prop_ro("fingerprint", text_of(&PrefixFileInfo::fingerprint))
      .def_prop_ro("dtype", text_of(&PrefixFileInfo::dtype))
      .def_prop_ro("isa", text_of(&PrefixFileInfo::isa))
      .def_ro("tokens", &PrefixFileInfo::tokens)
      .def_prop_ro("annotation", text_of(&PrefixFileInfo::annotation));

  const auto no_gil = nb::call_guard<ReleasedGil>();
  module.def("inspect_prefix_file", &inspect_prefix_file, "file"_a, no_gil);
  module.def("verify_prefix_file", verify, "file"_a, "watcher"_a = nb::none());
  module.def("list_store", &list_store, "folder"_a, no_gil);
  module.def("remove_from_store", &remove_from_store, "folder"_a, "name"_a, no_gil);
}

}  // namespace kvfork::bindings
