#include "bindings.h"

namespace kvfork::bindings {
namespace {

auto hidden(const Prefix& prefix, const ModelInfo& info) {
  return make_array<float>({prefix.size(), info.hidden_size}, [&](std::span<float> out) {
    blocking(nb::none(), [&](const Watcher& watcher) { prefix.copy_hidden(out, watcher); });
  });
}

auto keys_values(const Prefix& prefix, const ModelInfo& info) {
  return make_array<float>(
      {info.layers, 2, info.kv_heads, prefix.size(), info.head_dim}, [&](std::span<float> out) {
        blocking(nb::none(),
                 [&](const Watcher& watcher) { prefix.copy_keys_values(out, watcher); });
      });
}

void save(const Prefix& prefix, const std::filesystem::path& file, nb::handle report) {
  blocking(report, [&](const Watcher& watcher) { prefix.save(file, watcher); });
}

}  // namespace

void bind_prefix(nb::module_& module) {
  nb::class_<Prefix>(module, "Prefix")
      .def("__len__", &Prefix::size)
      .def_prop_ro("tokens",
                   [](const Prefix& self) {
                     return std::vector(self.tokens().begin(), self.tokens().end());
                   })
      .def_prop_ro("nbytes", &Prefix::nbytes)
      .def_prop_ro("cached_tokens", &Prefix::cached_tokens)
      .def_prop_ro("annotation", [](const Prefix& self) { return to_text(self.annotation()); })
      .def_prop_ro("stored_at", &Prefix::stored_at)
      .def_prop_ro("released", &Prefix::released)
      .def("hidden", hidden, "info"_a)
      .def("keys_values", keys_values, "info"_a)
      .def("save", save, "file"_a, "watcher"_a = nb::none())
      .def("release", &Prefix::release);

  bind_pending<Prefix>(module, "PendingPrefix");

  nb::class_<Prompt>(module, "Prompt")
      .def(nb::init<std::vector<Token>, std::optional<Prefix>, std::optional<std::size_t>>(),
           "tokens"_a, "prefix"_a = nb::none(), "prefix_length"_a = nb::none());
}

}  // namespace kvfork::bindings
