// Draws as src/sampler does, from the same random numbers: a slice of the vocabulary, then a token
// in it, and again among the tokens ahead of that one if it is outside top-p.
#include <cmath>
#include <limits>
#include <span>

#include "backend/cuda/kernels/numbers.cuh"
#include "backend/cuda/kernels/reduce.h"
#include "backend/cuda/kernels/selection.cuh"
#include "sampler/keyed_random.h"
#include "sampler/scores.h"

namespace kvfork::cuda {
namespace {

// The place behind every token that is not banned.
constexpr float kLowestScore = std::numeric_limits<float>::lowest();
constexpr RankKey kLastRank = rank_behind(kLowestScore);

constexpr std::size_t shared_floats(std::size_t width) {
  return kSliceWidth + ceil_div(width, kSliceWidth);
}

__device__ void write_scores(const Reduce& a, const DrawSettings& draw, float* scores) {
  const float* logits = a.logits[block_index()];
  for (std::size_t i = threadIdx.x; i < a.logits.width; i += blockDim.x) {
    const bool is_allowed =
        draw.allowed.count == 0 || (a.words[draw.allowed.first + i / 32] >> i % 32 & 1U) != 0;
    scores[i] = is_allowed ? logits[i] : kBanned;
  }
  __syncthreads();
  for (std::size_t i = threadIdx.x; i < draw.edits.count; i += blockDim.x) {
    const Edit edit = a.edits[draw.edits.first + i];
    float score = biased(scores[edit.token], edit.bias);
    if (edit.is_repeat != 0) score = repeated(score, draw.repetition_penalty);
    if (edit.times_output > 0) {
      score = counted(score, edit.times_output, draw.frequency_penalty, draw.presence_penalty);
    }
    scores[edit.token] = score;
  }
  __syncthreads();
}

// An index, with a chance in proportion to its weight. Some weight must be positive.
__device__ std::size_t pick_index(const float* weights, std::size_t count, double uniform) {
  return compute_once([&] { return weighted_index(std::span(weights, count), uniform); });
}

// Every thread of the block holds the same one, and makes the same calls.
class Distribution {
 public:
  __device__ Distribution(const float* scores, std::size_t width, float peak, float temperature)
      : scores_(scores), width_(width), peak_(peak), scale_(1 / temperature) {}

  __device__ double weigh_ahead_of(RankKey cut) {
    if (cut == weighed_cut_) return mass_;
    weighed_cut_ = cut;
    for (std::size_t slice = warp_index(); slice < slices(); slice += blockDim.x / kWarpLanes) {
      float mass = 0;
      for (std::size_t i = lane_index(); i < kSliceWidth; i += kWarpLanes) {
        mass += weight(slice * kSliceWidth + i, cut);
      }
      mass = fold_lanes<Sum>(mass);
      if (lane_index() == 0) slice_masses()[slice] = mass;
    }
    mass_ =
        compute_once([&] { return total_of(std::span<const float>(slice_masses(), slices())); });
    return mass_;
  }

  __device__ RankKey pick_ahead_of(RankKey cut, KeyedRandom& random) {
    weigh_ahead_of(cut);
    const std::size_t first = kSliceWidth * pick_index(slice_masses(), slices(), random.uniform());
    const std::size_t count = width_ - first < kSliceWidth ? width_ - first : kSliceWidth;
    for (std::size_t i = threadIdx.x; i < count; i += blockDim.x) {
      token_weights()[i] = weight(first + i, cut);
    }
    const std::size_t token = first + pick_index(token_weights(), count, random.uniform());
    return rank_of(scores_[token], token);
  }

 private:
  __device__ static float* token_weights() {
    return reinterpret_cast<float*>(ptx::shared_memory() + kFoldBytes + kSelectionBytes);
  }
  __device__ static float* slice_masses() { return token_weights() + kSliceWidth; }
  __device__ std::size_t slices() const { return ceil_div(width_, kSliceWidth); }

  __device__ float weight(std::size_t token, RankKey cut) const {
    if (token >= width_ || rank_of(scores_[token], token) <= cut) return 0;
    return scores_[token] == peak_ ? 1 : std::exp((scores_[token] - peak_) * scale_);
  }

  const float* scores_;
  std::size_t width_;
  float peak_;
  float scale_;
  RankKey weighed_cut_ = 0;  // No cut is as low.
  double mass_ = 0;
};

__device__ RankKey sample(const float* scores, std::size_t width, float peak,
                          const DrawSettings& draw) {
  RankKey cut = kLastRank;
  if (draw.top_k > 0 && draw.top_k < width) {
    const RankKey last =
        nth_rank(width, draw.top_k, [&](std::size_t i) { return rank_of(scores[i], i); });
    cut = Max()(cut, rank_behind(score_of(last)));
  }
  // transformers' order: top-p is a share of what top-k leaves, and min-p comes last.
  Distribution distribution(scores, width, peak, draw.temperature);
  const double top_p_mass = draw.top_p < 1 ? draw.top_p * distribution.weigh_ahead_of(cut) : 0;
  if (draw.min_p > 0) {
    const double floor = peak + draw.temperature * std::log(draw.min_p);
    if (floor > kLowestScore) cut = Max()(cut, rank_behind(static_cast<float>(floor)));
  }

  KeyedRandom random(draw.key, draw.step);
  while (true) {
    cut = distribution.pick_ahead_of(cut, random);
    if (draw.top_p >= 1) return cut;
    const double mass_ahead = distribution.weigh_ahead_of(cut);
    if (mass_ahead < top_p_mass || !(mass_ahead > 0)) return cut;
  }
}

__global__ void __launch_bounds__(kMaxRowThreads) draw_tokens(const Reduce a) {
  const Question& question = a.questions[block_index()];
  Answer& answer = a.answers[block_index()];
  if (!question.needs_draw || answer.status != Reduced::Status::kOk) return;

  const DrawSettings& draw = question.draw;
  const float* scores = a.logits[block_index()];
  if (draw.changes_scores()) {
    write_scores(a, draw, a.scores[block_index()]);
    scores = a.scores[block_index()];
  }
  RankKey drawn = best_rank(a.logits.width, [&](std::size_t i) { return rank_of(scores[i], i); });
  const bool has_choice = drawn > kLastRank;
  if (has_choice && draw.temperature > 0 && draw.top_p > 0) {
    drawn = sample(scores, a.logits.width, score_of(drawn), draw);
  }

  if (thread_index() > 0) return;
  if (!has_choice) answer.status = Reduced::Status::kNothingToDraw;
  answer.drawn = index_of(drawn);
  answer.drawn_logit = a.logits[block_index()][answer.drawn];
}

}  // namespace

void queue_draws(const Reduce& arguments, cudaStream_t stream) {
  const std::size_t width = arguments.logits.width;
  const std::size_t shared_bytes = kSelectionBytes + shared_floats(width) * sizeof(float);
  launch(draw_tokens, row_grid(arguments.logits.rows, width, shared_bytes), stream, arguments);
}

}  // namespace kvfork::cuda
