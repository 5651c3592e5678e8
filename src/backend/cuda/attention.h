#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "backend/cuda/attention_plan.h"
#include "backend/cuda/weights.h"

namespace kvfork::cuda {

// Stores a layer's keys and values, and attends to what is stored.
class SharedAttention {
 public:
  // Partial results take about `scratch_bytes`.
  SharedAttention(Stream& stream, std::size_t scratch_bytes)
      : stream_(&stream), scratch_bytes_(scratch_bytes) {}

  // Forgets what the last step sent to the card.
  void begin();
  void run(const Step& step, const Pages& pages, FloatRows qkv, const Attention& attention,
           CardRows& out);

 private:
  struct SentPlan {
    const Reader* readers = nullptr;
    const Visit* visits = nullptr;
    const Tile* tiles = nullptr;
    std::vector<AttentionPlan::Wave> waves;
  };

  // These two send each thing once a step.
  const SentPlan& plan_for(const Step& step, const Pages& pages, const Attention& attention);
  const float* frequencies_of(const Attention& attention);

  Stream* stream_;
  std::size_t scratch_bytes_;
  Buffer queries_;
  Buffer partials_;
  std::map<AttentionPlan::Settings, SentPlan> plans_;
  std::map<const std::vector<float>*, const float*> frequencies_;
  std::map<std::size_t, NormView> key_norms_;  // By layer.
};

}  // namespace kvfork::cuda
