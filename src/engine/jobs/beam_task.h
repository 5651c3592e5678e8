#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "decode/beam_search.h"
#include "engine/loop/task.h"
#include "engine/prefix/prompt.h"

namespace kvfork {

// Throws if the request is wrong.
CheckedPrompt check_request(Engine& engine, const BeamRequest& request);

// One beam of a search, whose other beams are its peers. Where it takes over another's output, it
// gives up its own pages and follows the other's in the cache.
class BeamTask final : public Task {
 public:
  // Appends a task for each beam, and returns the search that they share.
  static std::shared_ptr<BeamSearch> add_all(const CheckedPrompt& prompt,
                                             const BeamRequest& request, Tasks& tasks);

  BeamTask(TaskInput start, std::shared_ptr<BeamSearch> search, std::size_t beam);

 private:
  void add_probe(const Sequence& sequence, std::size_t index, Batch& batch) override;
  void take_probe(Sequence& sequence, std::size_t index, std::span<const Reduced> answers) override;
  void start_round(Sequence& sequence, PrefixTree& tree) override;
  Progress progress(const Sequence& sequence, Progress of_tokens) const override;

  std::shared_ptr<BeamSearch> search_;
  std::size_t beam_;
  std::size_t prompt_length_;  // With the prefix.
};

}  // namespace kvfork
