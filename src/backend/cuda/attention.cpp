#include "backend/cuda/attention.h"

#include <utility>

namespace kvfork::cuda {

void SharedAttention::begin() {
  plans_.clear();
  frequencies_.clear();
}

void SharedAttention::run(const Step& step, const Pages& pages, FloatRows qkv,
                          const Attention& attention, CardRows& out) {
  const LayerLayout& layout = pages.layout().layers[attention.layer];
  // Transient keys last for one layer, so a block that borrows keys stores them again: from the
  // same columns of `qkv`, through the lender's norm and the RoPE that both have.
  NormView& key_norm = key_norms_[attention.layer];
  if (!attention.shares_keys) key_norm = CardNorm::view(attention.key_norm.get());
  auto* queries =
      queries_.reserve<std::byte>(*stream_, qkv.rows * attention.heads * layout.vector_bytes());
  queue(StoreHeads{.qkv = qkv,
                   .heads = attention.heads,
                   .layout = layout,
                   .query_norm = CardNorm::view(attention.query_norm.get()),
                   .key_norm = key_norm,
                   .frequencies = frequencies_of(attention),
                   .rotated = attention.frequencies ? 2 * attention.frequencies->size() : 0,
                   .rope_scale = attention.rope_scale,
                   .to = step.destinations(),
                   .queries = queries},
        stream_->queue());

  const SentPlan& plan = plan_for(step, pages, attention);
  const FloatRows attended = out.reshape(*stream_, qkv.rows, attention.heads * layout.head_dim);
  for (const AttentionPlan::Wave& wave : plan.waves) {
    const std::size_t floats = wave.partials * attention.heads * partial_floats(layout);
    queue(Attend{.layout = layout,
                 .record_bytes = pages.layout().bytes(),
                 .transient_bytes = pages.layout().most_layer_bytes,
                 .heads = attention.heads,
                 .scale = attention.scale,
                 .cap = attention.cap,
                 .queries = queries,
                 .readers = plan.readers,
                 .first_reader = wave.first_reader,
                 .reader_count = wave.readers,
                 .visits = plan.visits,
                 .tiles = plan.tiles + wave.first_tile,
                 .tile_count = wave.tiles,
                 .partials = partials_.reserve<float>(*stream_, floats),
                 .out = attended},
          stream_->queue());
  }
}

const SharedAttention::SentPlan& SharedAttention::plan_for(const Step& step, const Pages& pages,
                                                           const Attention& attention) {
  const LayerLayout& layout = pages.layout().layers[attention.layer];
  const AttentionPlan::Settings settings = {
      .group = attention.heads / layout.kv_heads,
      .window = attention.window,
      .tile_queries = tile_queries(layout),
      .wave_partials = scratch_bytes_ / (attention.heads * partial_floats(layout) * sizeof(float))};
  if (!plans_.contains(settings)) {
    AttentionPlan plan = plan_attention(step, pages, settings);
    plans_[settings] = {stream_->upload(plan.readers), stream_->upload(plan.visits),
                        stream_->upload(plan.tiles), std::move(plan.waves)};
  }
  return plans_[settings];
}

const float* SharedAttention::frequencies_of(const Attention& attention) {
  if (!attention.frequencies) return nullptr;
  const float*& sent = frequencies_[attention.frequencies.get()];
  if (sent == nullptr) sent = stream_->upload(*attention.frequencies);
  return sent;
}

}  // namespace kvfork::cuda
