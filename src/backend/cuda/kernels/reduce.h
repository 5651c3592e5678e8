// Kernels that answer a Reduction, with a block for each row of logits.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "backend/cuda/kernels/rank.h"
#include "backend/cuda/kernels/views.h"
#include "sampler/reduction.h"

namespace kvfork::cuda {

// A stretch of one of the arrays in Reduce.
struct Range {
  std::size_t first = 0;
  std::size_t count = 0;
};

// All that the penalties and the bias do to one token.
struct Edit {
  std::uint32_t token = 0;
  float bias = 0;
  std::uint32_t is_repeat = 0;
  std::uint32_t times_output = 0;
};

struct DrawSettings {
  Range allowed;  // Of words: a bit for each token. Empty allows all.
  Range edits;    // Each token once.
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  float temperature = 0;  // 0 takes the best.
  std::uint32_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  std::uint64_t key = 0;
  std::uint64_t step = 0;

  constexpr bool changes_scores() const { return allowed.count > 0 || edits.count > 0; }
};

struct Question {
  Range chosen;  // Of words, as are the next two.
  Range mass_of;
  Range top_among;  // Empty for the whole vocabulary.
  std::size_t first_chosen_logit = 0;
  Range top;  // Of top_ranks. No longer than what it lists.
  bool wants_entropy = false;
  bool wants_rank = false;
  bool needs_draw = false;  // If not, the token to draw is the greedy one.
  DrawSettings draw;
};

struct Answer {
  Reduced::Status status = Reduced::Status::kOk;
  Normaliser normaliser;
  std::uint32_t greedy = 0;
  float log_mass = 0;
  float entropy = 0;
  std::uint32_t rank = 0;
  std::uint32_t drawn = 0;
  float drawn_logit = 0;
};

struct Reduce {
  FloatRows logits;
  FloatRows scores;  // Scratch of the same shape, if any draw changes its scores.
  const Question* questions = nullptr;
  const std::uint32_t* words = nullptr;
  const Edit* edits = nullptr;

  Answer* answers = nullptr;
  float* chosen_logits = nullptr;
  RankKey* top_ranks = nullptr;  // In no order. They index top_among, if there is one.
};

// Fills the answers, the chosen logits and the top ranks.
void queue_summaries(const Reduce& arguments, cudaStream_t stream);
// After the summaries, for the rows that need it.
void queue_draws(const Reduce& arguments, cudaStream_t stream);

}  // namespace kvfork::cuda
