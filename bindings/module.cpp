#include "bindings.h"

NB_MODULE(_native, module) {
  namespace bindings = kvfork::bindings;
  // Objects that daemon threads still hold at exit are no fault.
  nanobind::set_leak_warnings(false);

  module.attr("NO_TOKEN") = kvfork::kNoToken;
  module.attr("MAX_CANDIDATE_TOKENS") = kvfork::kMaxCandidateTokens;
  module.attr("MAX_BEAMS") = kvfork::kMaxBeams;
  module.def("supported_isas", &kvfork::supported_isas);
  module.def("default_isa", &kvfork::default_isa);
  module.def("default_threads", &kvfork::default_threads);
  module.def("free_memory", &kvfork::free_memory);
  module.def("version", &kvfork::version);

  nanobind::class_<kvfork::Device>(module, "Device")
      .def_ro("name", &kvfork::Device::name)
      .def_ro("description", &kvfork::Device::description)
      .def_ro("problem", &kvfork::Device::problem);
  module.def("devices", &kvfork::devices, nanobind::call_guard<bindings::ReleasedGil>());

  bindings::bind_errors();
  bindings::bind_prefix(module);
  bindings::bind_generation(module);
  bindings::bind_scoring(module);
  bindings::bind_model(module);
  bindings::bind_store(module);
}
