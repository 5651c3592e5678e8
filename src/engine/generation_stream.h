#pragma once

#include <memory>
#include <vector>

#include "engine/engine.h"
#include "kvfork/generation.h"

namespace kvfork {

struct GenerationStream::State {
  // Checks every row, then starts them all.
  State(std::shared_ptr<Engine> owner, const std::vector<GenerationRequest>& requests);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  std::shared_ptr<Engine> engine;
  std::shared_ptr<Call> call;
};

// Polls the stream to its end and joins each row's parts. Throws the first error that it meets.
std::vector<Generation> collect(GenerationStream& stream, std::size_t rows, const Watcher& watcher);

}  // namespace kvfork
