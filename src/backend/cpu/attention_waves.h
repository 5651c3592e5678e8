#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/attention_task.h"

namespace kvfork::cpu {

// Attention for more threads than its tasks can feed. They share out the (segment, tile) pairs of a
// wave of segments, and then fold the pairs' states.
class AttentionWaves {
 public:
  // Of the states that await their fold.
  static constexpr std::size_t kWaveBytes = 32 << 20;

  void run(const AttentionJob& job, Rows& out);

 private:
  // Numbers what the tasks have, one task after another.
  class Numbering {
   public:
    template <typename Count>
    void assign(const AttentionJob& job, const Count& count_of);
    std::size_t size() const { return starts_.back(); }
    std::size_t first(const AttentionTask& task) const { return starts_[task.index()]; }
    AttentionTask owner(const AttentionJob& job, std::size_t number) const;

   private:
    std::vector<std::size_t> starts_;
  };

  // Calls visit(task, tile) for each, where one is `cost` elements of work.
  template <typename Visit>
  void for_tiles(const AttentionJob& job, std::size_t cost, const Visit& visit) const;
  void start_wave(const AttentionJob& job);
  void attend(const AttentionJob& job);
  void fold(const AttentionJob& job, Rows& out);

  std::size_t segments_in_wave(const AttentionTask& task) const;
  kernels::Line* queries(const AttentionJob& job, const AttentionTask& task,
                         std::size_t tile) const;
  kernels::Line* state(const AttentionJob& job, const AttentionTask& task, std::size_t tile,
                       std::size_t segment) const;

  Numbering tiles_;
  Scratch<kernels::Line> queries_;  // By tile,
  Scratch<kernels::Line> totals_;   // as these are.

  // The wave at hand has the segments [first_, end_).
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  Numbering pairs_;
  Scratch<kernels::Line> partial_states_;  // By pair.
};

}  // namespace kvfork::cpu
