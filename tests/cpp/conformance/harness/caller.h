// Puts one row of a forest to a model.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "conformance/harness/forest.h"
#include "conformance/harness/result_bits.h"
#include "kvfork/kvfork.h"
#include "support/tiny_model.h"

namespace kvfork::testing {

inline std::optional<Prefix> compute(Model& model, const Stem& stem) {
  std::optional<Prefix> prefix;
  if (stem.form == Stem::Form::kInPrompt) return prefix;
  if (!stem.tokens.empty()) prefix = model.prefix({.tokens = stem.tokens});
  return stem.embeddings.empty() ? prefix : model.prefix_from_embeddings(stem.embeddings, prefix);
}

// `prefixes` are the stems, as they were made on that model.
struct Caller {
  Model* model = nullptr;
  const Forest* forest = nullptr;
  std::vector<std::optional<Prefix>> prefixes{forest->stems.size()};

  Prompt prompt(const Row& row) const {
    if (prefixes[row.stem]) return {row.tokens, prefixes[row.stem], row.stem_length};
    std::vector<Token> stem = forest->stems[row.stem].tokens;
    stem.resize(row.stem_length);
    return {.tokens = joined(stem, row.tokens)};
  }

  // How many of the prompt's tokens are the stem's.
  std::size_t lead(const Row& row) const { return prefixes[row.stem] ? 0 : row.stem_length; }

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

  Bits read_states(const Row& row) const {
    const Prefix prefix = model->prefix(prompt(row));
    Bits bits = bits_of(keys_values_of(prefix, model->info()));
    if (forest->stems[row.stem].form != Stem::Form::kImported) {
      append(bits, hidden_of(prefix, model->info()));
    }
    return bits;
  }
};

// The simplest schedule: a cold cache, and no drafting.
inline Bits run_alone(Model& model, const Forest& forest, const Row& row) {
  model.clear_cache();
  Caller caller = {&model, &forest};
  caller.prefixes[row.stem] = compute(model, forest.stems[row.stem]);
  if (row.job == Row::Job::kScore) return bits_of(model.score({caller.scoring(row)}).front());
  if (row.job == Row::Job::kBranch) return caller.branch(row);
  if (row.job == Row::Job::kReadStates) return caller.read_states(row);
  GenerationRequest request = caller.generation(row);
  request.draft = false;
  Bits bits;
  append(bits, model.generate({request}).front());
  return bits;
}

}  // namespace kvfork::testing
