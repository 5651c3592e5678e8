#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/attention_plan.h"
#include "backend/cpu/attention_task.h"
#include "backend/cpu/attention_waves.h"

namespace kvfork::cpu {

// The second half of attention: every query reads the stored keys and values. Each thread takes
// whole tasks, unless those are too few.
class SharedAttention {
 public:
  SharedAttention(const Context& context, const Pages& pages, const KeyWriter& keys);

  void begin(const Batch& batch);
  void run(const Rows& qkv, const Attention& attention, Rows& out);

 private:
  void run_whole(const AttentionJob& job, const AttentionTask& task, std::size_t thread, Rows& out);

  Context context_;
  const Pages* pages_;
  const KeyWriter* keys_;
  const Batch* unplanned_ = nullptr;
  AttentionPlan plan_;
  AttentionWaves waves_;
  // By thread.
  std::vector<Scratch<kernels::Line>> workspaces_;
  std::vector<Scratch<std::byte>> transient_slices_;
};

}  // namespace kvfork::cpu
