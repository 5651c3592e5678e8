// Puts one row of a forest to a model.
#pragma once

#include <cstddef>
#include <exception>
#include <optional>
#include <vector>

#include "conformance/harness/forest.h"
#include "conformance/harness/result_bits.h"
#include "kvfork/kvfork.h"
#include "support/tiny_model.h"

namespace kvfork::testing {

inline std::optional<Prefix> compute(Model& model, const Root& root) {
  std::optional<Prefix> prefix;
  if (root.form == Root::Form::kInPrompt) return prefix;
  if (!root.tokens.empty()) prefix = model.prefix({.tokens = root.tokens});
  return root.embeddings.empty() ? prefix : model.prefix_from_embeddings(root.embeddings, prefix);
}

// `prefixes` are the roots, as they were made on that model.
struct Caller {
  Model* model = nullptr;
  const Forest* forest = nullptr;
  std::vector<std::optional<Prefix>> prefixes{forest->roots.size()};

  Prompt prompt(const Row& row) const {
    if (prefixes[row.root]) return {row.tokens, prefixes[row.root], row.root_length};
    std::vector<Token> root = forest->roots[row.root].tokens;
    root.resize(row.root_length);
    return {.tokens = joined(root, row.tokens)};
  }

  // How many of the prompt's tokens are the root's.
  std::size_t lead(const Row& row) const { return prefixes[row.root] ? 0 : row.root_length; }

  GenerationRequest generation(const Row& row) const {
    GenerationRequest request = row.generation;
    request.prompt = prompt(row);
    return request;
  }

  ScoreRequest scoring(const Row& row) const {
    ScoreRequest request = row.scoring;
    request.prompt = prompt(row);
    request.first += lead(row);
    return request;
  }

  Bits branch(const Row& row) const {
    std::vector<Candidate> candidates = row.candidates;
    for (Candidate& candidate : candidates) candidate.position += std::ptrdiff_t(lead(row));
    return bits_of(model->branch(prompt(row), candidates));
  }

  // Each of the row's own tokens, and their mean.
  Bits hidden(const Row& row) const {
    HiddenRequest request = {.prompt = prompt(row), .layers = row.layers};
    request.spans = {{row.root_length, row.reach()}};
    for (std::size_t i = row.root_length; i < row.reach(); ++i) request.spans.push_back({i, i + 1});
    const Hidden found = model->hidden({request}).front();
    if (found.error) std::rethrow_exception(found.error);
    Bits bits;
    for (const std::vector<float>& layer : found.layers) append(bits, layer);
    return bits;
  }

  Bits beams(const Row& row) const {
    const Beams found = model->beam_search({{generation(row), row.beams}}).front();
    if (found.error) std::rethrow_exception(found.error);
    Bits bits;
    for (const Generation& beam : found.best) append(bits, beam);
    return bits;
  }

  Bits read_states(const Row& row) const {
    const Prefix prefix = model->prefix(prompt(row));
    Bits bits = forest->has_arrays ? bits_of(keys_values_of(prefix, model->info())) : Bits();
    if (forest->roots[row.root].form != Root::Form::kImported) {
      append(bits, hidden_of(prefix, model->info()));
    }
    return bits;
  }
};

// The simplest schedule: a cold cache, and no drafting.
inline Bits run_alone(Model& model, const Forest& forest, const Row& row) {
  model.clear_cache();
  Caller caller = {&model, &forest};
  caller.prefixes[row.root] = compute(model, forest.roots[row.root]);
  if (row.job == Row::Job::kScore) return bits_of(model.score({caller.scoring(row)}).front());
  if (row.job == Row::Job::kBranch) return caller.branch(row);
  if (row.job == Row::Job::kReadStates) return caller.read_states(row);
  if (row.job == Row::Job::kHidden) return caller.hidden(row);
  if (row.job == Row::Job::kBeams) return caller.beams(row);
  GenerationRequest request = caller.generation(row);
  request.draft = false;
  Bits bits;
  append(bits, model.generate({request}).front());
  return bits;
}

}  // namespace kvfork::testing
