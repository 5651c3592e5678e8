#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/loop/task.h"
#include "engine/prefix/prompt.h"
#include "kvfork/hidden.h"

namespace kvfork {

// Throws if the request is wrong.
CheckedPrompt check_request(Engine& engine, const HiddenRequest& request);

// Reads the last layer's states from the cache, and taps the others' as its rows go by. So that all
// of those rows run, a task that taps shares nothing but its prefix.
class HiddenTask final : public Task {
 public:
  HiddenTask(const CheckedPrompt& prompt, const HiddenRequest& request);

  // Once it has ended.
  Hidden take_result(const Outcome& outcome);

 private:
  struct Layer {
    // Room for these positions' states, which it takes only while the task runs.
    std::span<float> states(std::size_t from, std::size_t to);
    std::vector<float> means(std::span<const HiddenRequest::Span> spans);

    std::size_t depth = 0;
    bool is_last = false;
    std::size_t width = 0;
    std::size_t first = 0;  // The positions that it has, and that a span wants.
    std::size_t end = 0;
    std::vector<float> floats;
  };

  void add_taps(const Chunk& chunk, Batch& batch) override;
  void add_probe(const Sequence& sequence, std::size_t index, Batch& batch) override;
  void take_probe(Sequence& sequence, std::size_t index, std::span<const Reduced> answers) override;

  std::vector<HiddenRequest::Span> spans_;
  std::vector<Layer> layers_;
  Hidden hidden_;
};

}  // namespace kvfork
