#include <cstdint>

#include "bindings.h"

namespace kvfork::bindings {
namespace {

using Path = std::filesystem::path;
template <std::size_t kRank>
using Floats = nb::ndarray<const float, nb::ndim<kRank>, nb::c_contig, nb::device::cpu>;

void make_model(Model* self, const Path& path, std::string dtype, std::string device,
                std::optional<std::size_t> threads, std::optional<std::size_t> memory,
                std::optional<Path> store, std::uint64_t store_limit, std::optional<Path> adapter,
                std::optional<std::string> name, std::vector<Token> extra_end_tokens,
                std::optional<std::size_t> context_length, nb::handle report) {
  const ModelOptions options = {.dtype = std::move(dtype),
                                .device = std::move(device),
                                .threads = threads,
                                .memory = memory,
                                .store = std::move(store),
                                .store_limit = store_limit,
                                .adapter = std::move(adapter),
                                .name = std::move(name),
                                .extra_end_tokens = std::move(extra_end_tokens),
                                .context_length = context_length};
  blocking(report, [&](const Watcher& watcher) { new (self) Model(path, options, watcher); });
}

Pending<Prefix> start_prefix_from_embeddings(Model& model, const Floats<2>& embeddings,
                                             const std::optional<Prefix>& after,
                                             const std::string& annotation) {
  const ReleasedGil released;
  return model.start_prefix_from_embeddings({embeddings.data(), embeddings.size()}, after,
                                            annotation);
}

Prefix import_prefix(Model& model, const std::vector<std::pair<Floats<3>, Floats<3>>>& arrays,
                     const std::vector<Token>& tokens, const std::string& annotation) {
  std::vector<LayerKeysValues> layers;
  layers.reserve(arrays.size());
  for (const auto& [keys, values] : arrays) {
    layers.push_back({{keys.data(), keys.size()}, {values.data(), values.size()}});
  }
  const std::size_t length = arrays.empty() ? 0 : arrays.front().first.shape(1);
  return blocking(nb::none(), [&](const Watcher& watcher) {
    return model.import_prefix(layers, length, tokens, annotation, watcher);
  });
}

Prefix load_learned_prefix(Model& model, const Path& folder, const std::string& annotation) {
  return blocking(nb::none(), [&](const Watcher& watcher) {
    return model.load_learned_prefix(folder, annotation, watcher);
  });
}

Pending<Branches> start_branch(Model& model, const Prompt& text,
                               std::vector<std::pair<std::ptrdiff_t, std::vector<Token>>> pairs) {
  const ReleasedGil released;
  std::vector<Candidate> candidates;
  candidates.reserve(pairs.size());
  for (auto& [position, tokens] : pairs) candidates.push_back({position, std::move(tokens)});
  return model.start_branch(text, std::move(candidates));
}

Pending<Pending<Branches>> start_likeliest(Model& model, const Prompt& text, std::size_t count,
                                           const SharedTokens* among) {
  const ReleasedGil released;
  return model.start_branch(text, count, ids_of(among));
}

void bind_records(nb::module_& module) {
  nb::class_<ModelInfo>(module, "ModelInfo")
      .def_ro("architecture", &ModelInfo::architecture)
      .def_ro("dtype", &ModelInfo::dtype)
      .def_ro("weights", &ModelInfo::weights)
      .def_ro("device", &ModelInfo::device)
      .def_ro("isa", &ModelInfo::isa)
      .def_ro("numerics", &ModelInfo::numerics)
      .def_ro("threads", &ModelInfo::threads)
      .def_ro("fingerprint", &ModelInfo::fingerprint)
      .def_ro("context_length", &ModelInfo::context_length)
      .def_ro("vocab_size", &ModelInfo::vocab_size)
      .def_ro("hidden_size", &ModelInfo::hidden_size)
      .def_ro("residual_size", &ModelInfo::residual_size)
      .def_ro("layers", &ModelInfo::layers)
      .def_ro("kv_heads", &ModelInfo::kv_heads)
      .def_ro("head_dim", &ModelInfo::head_dim)
      .def_ro("sliding_window", &ModelInfo::sliding_window)
      .def_ro("longest_context", &ModelInfo::longest_context)
      .def_ro("snapshot_bytes", &ModelInfo::snapshot_bytes)
      .def_ro("snapshot_interval", &ModelInfo::snapshot_interval)
      .def_ro("end_tokens", &ModelInfo::end_tokens)
      .def_prop_ro("stop_strings", [](const ModelInfo& self) { return self.rules.stop_strings; })
      .def_ro("weight_bytes", &ModelInfo::weight_bytes)
      .def_ro("memory_budget", &ModelInfo::memory_budget);

  nb::class_<Stats>(module, "Stats")
      .def_ro("computed_tokens", &Stats::computed_tokens)
      .def_ro("cached_tokens", &Stats::cached_tokens)
      .def_ro("drafted_tokens", &Stats::drafted_tokens)
      .def_ro("accepted_tokens", &Stats::accepted_tokens)
      .def_ro("kv_bytes", &Stats::kv_bytes)
      .def_ro("held_kv_bytes", &Stats::held_kv_bytes);
}

}  // namespace

void bind_model(nb::module_& module) {
  bind_records(module);
  const ModelOptions defaults;
  const auto no_gil = nb::call_guard<ReleasedGil>();
  module.def("check_config", &check_config, "path"_a, no_gil);
  module.def("gguf_tokenizer", &gguf_tokenizer, "file"_a, no_gil);
  nb::class_<Model>(module, "Model")
      .def("__init__", make_model, "path"_a, nb::kw_only(), "dtype"_a = defaults.dtype,
           "device"_a = defaults.device, "threads"_a = nb::none(), "memory"_a = nb::none(),
           "store"_a = nb::none(), "store_limit"_a = defaults.store_limit, "adapter"_a = nb::none(),
           "name"_a = nb::none(), "extra_end_tokens"_a = defaults.extra_end_tokens,
           "context_length"_a = nb::none(), "watcher"_a = nb::none())
      .def("partition", &Model::partition, "name"_a, no_gil)
      .def("start_prefix", &Model::start_prefix, "prompt"_a, "annotation"_a, no_gil)
      .def("start_prefix_from_embeddings", start_prefix_from_embeddings, "embeddings"_a,
           "after"_a.none(), "annotation"_a)
      .def("import_prefix", import_prefix, "layers"_a, "tokens"_a = std::vector<Token>(),
           "annotation"_a = "")
      .def("load_learned_prefix", load_learned_prefix, "folder"_a, "annotation"_a = "")
      .def("start_load_prefix", &Model::start_load_prefix, "file"_a, no_gil)
      .def("check", nb::overload_cast<const GenerationRequest&>(&Model::check, nb::const_),
           "request"_a)
      .def("check", nb::overload_cast<const ScoreRequest&>(&Model::check, nb::const_), "request"_a)
      .def("check", nb::overload_cast<const BeamRequest&>(&Model::check, nb::const_), "request"_a)
      .def("check", nb::overload_cast<const HiddenRequest&>(&Model::check, nb::const_), "request"_a)
      .def("start_beam_search", &Model::start_beam_search, "requests"_a, no_gil)
      .def("start_hidden", &Model::start_hidden, "requests"_a, no_gil)
      .def("start", &Model::start, "requests"_a, no_gil)
      .def("start_score", &Model::start_score, "requests"_a, no_gil)
      .def("start_branch", start_branch, "text"_a, "candidates"_a)
      .def("start_likeliest", start_likeliest, "text"_a, "count"_a, "among"_a.none())
      .def("add_listener", &Model::add_listener, "descriptor"_a)
      .def("remove_listener", &Model::remove_listener, "descriptor"_a)
      .def_prop_ro("info", &Model::info, nb::rv_policy::copy)
      .def("stats", &Model::stats, no_gil)
      .def("clear_cache", &Model::clear_cache, no_gil)
      .def("take_warnings",
           [](Model& self) {
             nb::typed<nb::list, nb::str> warnings;
             for (const std::string& warning : self.take_warnings()) {
               warnings.append(to_text(warning));
             }
             return warnings;
           })
      .def("close", &Model::close, no_gil);
}

}  // namespace kvfork::bindings
