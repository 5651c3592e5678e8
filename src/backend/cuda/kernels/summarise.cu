#include <cmath>

#include "backend/cuda/kernels/numbers.cuh"
#include "backend/cuda/kernels/reduce.h"
#include "backend/cuda/kernels/selection.cuh"

namespace kvfork::cuda {
namespace {

// The logits of a row, or of some of its tokens.
struct Logits {
  const float* row;
  const std::uint32_t* tokens;  // Null for all.
  std::size_t size;

  __device__ Logits(const Reduce& a, Range subset)
      : row(a.logits[block_index()]),
        tokens(subset.count > 0 ? a.words + subset.first : nullptr),
        size(subset.count > 0 ? subset.count : a.logits.width) {}

  __device__ float operator[](std::size_t i) const {
    return row[tokens != nullptr ? tokens[i] : i];
  }
  __device__ RankKey operator()(std::size_t i) const { return rank_of((*this)[i], i); }

  template <typename Term>
  __device__ double sum(const Term& term) const {
    float own = 0;
    for (std::size_t i = threadIdx.x; i < size; i += blockDim.x) own += term((*this)[i]);
    return fold_block<Sum>(static_cast<double>(own));
  }

  __device__ double mass(float peak) const {
    return sum([&](float logit) { return std::exp(logit - peak); });
  }
};

__device__ void list_top(const Logits& logits, std::size_t count, RankKey* out) {
  const RankKey bar = nth_rank(logits.size, static_cast<std::uint32_t>(count), logits);
  auto* listed = reinterpret_cast<std::uint32_t*>(ptx::shared_memory() + kFoldBytes);
  if (thread_index() == 0) *listed = 0;
  __syncthreads();
  for (std::size_t i = threadIdx.x; i < logits.size; i += blockDim.x) {
    if (logits(i) >= bar) out[atomicAdd(listed, 1U)] = logits(i);
  }
}

__global__ void __launch_bounds__(kMaxRowThreads) summarise(const Reduce a) {
  const Question& question = a.questions[block_index()];
  const Logits logits(a, {});
  // Minus infinity would pass unnoticed through both the peak and the mass, but not a square.
  if (!(logits.sum([](float logit) { return logit * logit; }) < 0x1p128)) {
    if (thread_index() == 0) a.answers[block_index()] = {.status = Reduced::Status::kNotFinite};
    return;
  }

  const RankKey best = best_rank(logits.size, logits);
  const float peak = score_of(best);
  const double mass = logits.mass(peak);
  Answer answer{.normaliser = {.peak = peak, .log_mass = static_cast<float>(std::log(mass))},
                .greedy = index_of(best),
                .drawn = index_of(best),
                .drawn_logit = peak};

  if (question.wants_entropy) {
    const double weighted =
        logits.sum([&](float logit) { return (logit - peak) * std::exp(logit - peak); });
    answer.entropy = static_cast<float>(answer.normaliser.log_mass - weighted / mass);
  }
  if (question.wants_rank) {
    const std::uint32_t token = a.words[question.chosen.first];
    const RankKey own = logits(token);
    std::uint32_t ahead = 0;
    for (std::size_t i = threadIdx.x; i < logits.size; i += blockDim.x) {
      ahead += logits(i) > own ? 1 : 0;
    }
    answer.rank = 1 + fold_block<Sum>(ahead);
  }
  if (question.mass_of.count > 0) {
    // The subset is normalised by its own peak, so a mass too small for a float still has a log.
    const Logits subset(a, question.mass_of);
    const float own_peak = score_of(best_rank(subset.size, subset));
    const auto own_log_mass = static_cast<float>(std::log(subset.mass(own_peak)));
    answer.log_mass = std::fmin(own_peak - peak - answer.normaliser.log_mass + own_log_mass, 0.0F);
  }
  if (thread_index() == 0) a.answers[block_index()] = answer;

  const Logits chosen(a, question.chosen);
  for (std::size_t i = threadIdx.x; i < question.chosen.count; i += blockDim.x) {
    a.chosen_logits[question.first_chosen_logit + i] = chosen[i];
  }
  if (question.top.count > 0) {
    list_top(Logits(a, question.top_among), question.top.count, a.top_ranks + question.top.first);
  }
}

}  // namespace

void queue_summaries(const Reduce& arguments, cudaStream_t stream) {
  launch(summarise, row_grid(arguments.logits.rows, arguments.logits.width, kSelectionBytes),
         stream, arguments);
}

}  // namespace kvfork::cuda
