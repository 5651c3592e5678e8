#include "engine/jobs/hidden_task.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/text.h"
#include "kvfork/error.h"

namespace kvfork {

CheckedPrompt check_request(Engine& engine, const HiddenRequest& request) {
  CheckedPrompt prompt(engine, request.prompt);
  prompt.check_fits(prompt.size());
  if (request.layers.empty()) throw InputError("layers is empty. Name at least one.");
  for (const std::size_t layer : request.layers) prompt.check_layer(layer);
  for (const auto& [first, end] : request.spans) {
    if (first <= end && end <= prompt.size()) continue;
    throw InputError(concat("The span from ", first, " to ", end, " is not among the prompt's ",
                            prompt.size(), " positions."));
  }
  return prompt;
}

HiddenTask::HiddenTask(const CheckedPrompt& prompt, const HiddenRequest& request)
    : spans_(request.spans) {
  std::size_t first = prompt.size();
  std::size_t end = 0;
  for (const HiddenRequest::Span& span : spans_) {
    first = std::min(first, span.first);
    end = std::max(end, span.end);
  }
  const ModelInfo& info = prompt.info();
  const std::size_t own = prompt.prefix().size();
  for (const std::size_t depth : request.layers) {
    const bool is_last = depth == info.layers;
    layers_.push_back({.depth = depth,
                       .is_last = is_last,
                       .width = is_last ? info.hidden_size : info.residual_size,
                       .first = std::max(first, is_last ? prompt.first_predicting() - 1 : own),
                       .end = end});
  }
  input() =
      std::ranges::all_of(layers_, &Layer::is_last)
          ? prompt.task_input(end)
          : prompt.task_input(end, own, std::ranges::max(request.layers), /*is_private=*/true);
  input().sequence.probes = {{.anchor = static_cast<std::uint32_t>(end)}};
}

std::span<float> HiddenTask::Layer::states(std::size_t from, std::size_t to) {
  floats.resize((end - first) * width);
  return std::span(floats).subspan((from - first) * width, (to - from) * width);
}

std::vector<float> HiddenTask::Layer::means(std::span<const HiddenRequest::Span> spans) {
  std::vector<float> rows(spans.size() * width, std::numeric_limits<float>::quiet_NaN());
  std::vector<double> sums(width);
  for (std::size_t row = 0; row < spans.size(); ++row) {
    const std::size_t from = std::max(spans[row].first, first);
    if (from >= spans[row].end) continue;
    std::ranges::fill(sums, -0.0);  // The sum of one is then that one, to the bit.
    for (std::size_t position = from; position < spans[row].end; ++position) {
      const std::span<const float> state = states(position, position + 1);
      for (std::size_t i = 0; i < width; ++i) sums[i] += state[i];
    }
    const auto count = static_cast<double>(spans[row].end - from);
    for (std::size_t i = 0; i < width; ++i) {
      rows[row * width + i] = static_cast<float>(sums[i] / count);
    }
  }
  return rows;
}

void HiddenTask::add_taps(const Chunk& chunk, Batch& batch) {
  for (Layer& layer : layers_) {
    const std::size_t from = std::max(chunk.position, layer.first);
    const std::size_t to = chunk.position + chunk.count;
    if (layer.is_last || from >= to) continue;
    batch.taps.push_back({layer.depth, chunk.row + from - chunk.position, layer.states(from, to)});
  }
}

void HiddenTask::add_probe(const Sequence& sequence, std::size_t /*index*/, Batch& batch) {
  for (Layer& layer : layers_) {
    for (std::size_t at = layer.first; layer.is_last && at < layer.end; ++at) {
      batch.hidden_reads.push_back({hidden_at(sequence, at), layer.states(at, at + 1).data()});
    }
  }
}

void HiddenTask::take_probe(Sequence& /*sequence*/, std::size_t /*index*/,
                            std::span<const Reduced> /*answers*/) {
  for (Layer& layer : layers_) {
    hidden_.layers.push_back(layer.means(spans_));
    layer.floats = std::vector<float>();
  }
}

Hidden HiddenTask::take_result(const Outcome& outcome) {
  return outcome.error ? Hidden{.error = outcome.error} : std::move(hidden_);
}

}  // namespace kvfork
