#include "conformance/harness/attention_rig.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"

namespace kvfork::testing {
namespace {

using reference::Estimates;

constexpr std::size_t kLogits = 3;

void append(Estimates& whole, const Estimates& part) {
  whole.insert(whole.end(), part.begin(), part.end());
}

bool is_finite(const std::vector<float>& numbers) {
  return all_finite(numbers.data(), Element::kFloat32, numbers.size());
}

}  // namespace

AttentionRig::AttentionRig(const Target& target, AttentionShape shape, Dice& dice)
    : shape_(std::move(shape)),
      dice_(&dice),
      rig_(target, {shape_.windows.size(), shape_.kv_heads, shape_.head_dim,
                    shape_.heads * shape_.head_dim}),
      query_norm_{dice.floats(shape_.head_dim, 1, 3), {}, 0.05F},
      key_norm_{dice.floats(shape_.head_dim, 0.25F, 0.5F), {}, 0.02F},
      free_pages_(Rig::kPages) {
  std::iota(free_pages_.begin(), free_pages_.end(), 0);
  dice.shuffle(free_pages_);

  const auto frequencies =
      std::make_shared<std::vector<float>>((shape_.head_dim - shape_.unrotated) / 2);
  for (std::size_t i = 0; i < frequencies->size(); ++i) {
    (*frequencies)[i] = std::pow(1e4F, -2.0F * i / shape_.head_dim);
  }
  for (const std::size_t window : shape_.windows) {
    layers_.push_back({.layer = layers_.size(),
                       .heads = shape_.heads,
                       .scale = 1.1F / std::sqrt(static_cast<float>(shape_.head_dim)),
                       .window = window,
                       .frequencies = shape_.rope ? frequencies : nullptr,
                       .query_norm = shape_.head_norms ? rig_.make_norm(query_norm_) : nullptr,
                       .key_norm = shape_.head_norms ? rig_.make_norm(key_norm_) : nullptr});
  }
  head_ = &rig_.pack({.parts = {tensor_of(random_table(dice, kLogits, rig_.shape().hidden_size))},
                      .is_head = true});
}

AttentionRig::Tokens AttentionRig::tokens(std::size_t count) {
  Tokens drawn(count);
  for (Table& token : drawn) {
    token = random_table(*dice_, layers_.size(), shape_.qkv_width());
    for (std::vector<float>& qkv : token) {
      for (std::size_t head = 0; head < shape_.heads; ++head) {
        // Scores then have a deviation of about two, and a few positions stand out.
        const float gain = dice_->one_in(3) ? 0 : 6;
        for (std::size_t i = 0; i < shape_.head_dim; ++i) qkv[head * shape_.head_dim + i] *= gain;
      }
    }
  }
  return drawn;
}

PageId AttentionRig::take_page() {
  const PageId page = free_pages_.at(free_pages_.size() - 1);
  free_pages_.pop_back();
  return page;
}

AttentionRig::Sequence& AttentionRig::start(std::size_t imported) {
  Sequence& sequence = sequences_.emplace_back();
  for (std::size_t first = 0; first < imported; first += kPageTokens) {
    const States states = rig_.random_states(*dice_, std::min(kPageTokens, imported - first));
    rig_.import_states(states, sequence.pages.emplace_back(take_page()), 0);
    for (std::size_t slot = 0; slot < states.keys.size(); ++slot) {
      sequence.positions.push_back(
          std::make_shared<Position>(Position{.keys = reference::exactly(states.keys[slot]),
                                              .values = reference::exactly(states.values[slot]),
                                              .hidden = states.hidden[slot]}));
    }
  }
  return sequence;
}

AttentionRig::Sequence& AttentionRig::fork(const Sequence& from, std::size_t length) {
  Sequence& sequence = sequences_.emplace_back(from);
  sequence.positions.resize(length);
  sequence.pages.resize(ceil_div(length, kPageTokens));
  sequence.shares_last_page = length % kPageTokens != 0;
  return sequence;
}

void AttentionRig::extend(Sequence& sequence, const Tokens& tokens) {
  Pending& chunk = add_chunk(sequence, sequence.positions.size(), tokens);
  chunk.extended = &sequence;
  if (std::exchange(sequence.shares_last_page, false)) {
    chunk.copy = {.from = sequence.pages.back(), .to = take_page()};
    sequence.pages.back() = chunk.copy->to;
  }
  sequence.positions = chunk.positions;
  while (sequence.pages.size() * kPageTokens < sequence.positions.size()) {
    sequence.pages.push_back(take_page());
  }
}

void AttentionRig::branch(const Sequence& sequence, std::size_t position, const Tokens& tokens) {
  add_chunk(sequence, position, tokens).transient_hidden.resize(rig_.shape().hidden_size);
}

AttentionRig::Pending& AttentionRig::add_chunk(const Sequence& sequence, std::size_t position,
                                               const Tokens& tokens) {
  Pending& chunk = pending_.emplace_back(
      Pending{.sequence = &sequence, .positions = sequence.positions, .count = tokens.size()});
  chunk.positions.resize(position);
  const std::size_t values = shape_.kv_heads * shape_.head_dim;
  for (const Table& token : tokens) {
    Position own = {.qkv = token};
    for (const std::span<const float> qkv : token) {
      for (std::size_t head = 0; head < shape_.kv_heads; ++head) {
        append(own.keys, encode(qkv, shape_.heads + head, chunk.positions.size(), key_norm_));
      }
      append(own.values,
             reference::rounded(reference::exactly(qkv.last(values)), rig_.shape().element));
    }
    chunk.positions.push_back(std::make_shared<Position>(std::move(own)));
  }
  return chunk;
}

// A query or a key as the product of the two takes it.
Estimates AttentionRig::encode(std::span<const float> qkv, std::size_t head, std::size_t position,
                               const reference::NormWeights& norm) const {
  const std::span<const float> own = qkv.subspan(head * shape_.head_dim, shape_.head_dim);
  Estimates out = shape_.head_norms ? reference::normalise(own, norm) : reference::exactly(own);
  if (shape_.rope) out = reference::rotate(out, position, *layers_.front().frequencies);
  return reference::rounded(std::move(out), rig_.shape().element);
}

Rig::Outcome AttentionRig::run(Table& logits) {
  Batch batch;
  std::vector<Table> inputs(layers_.size());
  for (Pending& chunk : pending_) {
    batch.chunks.push_back({batch.rows(), chunk.positions.size() - chunk.count, chunk.count,
                            chunk.sequence->pages, chunk.copy,
                            chunk.extended != nullptr ? nullptr : chunk.transient_hidden.data()});
    for (const auto& position : std::span(chunk.positions).last(chunk.count)) {
      // No table can hold what is not finite, so such a row is a vector, the same in each layer.
      const bool is_token = is_finite(position->qkv.front());
      batch.inputs.push_back(is_token ? RowInput(static_cast<Token>(batch.rows()))
                                      : RowInput(position->qkv.front().data()));
      for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
        inputs[layer].push_back(is_token ? position->qkv[layer]
                                         : std::vector<float>(shape_.qkv_width()));
      }
    }
  }
  logits.assign(batch.rows(), std::vector<float>(kLogits));
  for (std::size_t row = 0; row < batch.rows(); ++row) {
    batch.head_rows.push_back({HeadRow::InBatch{row}, {.all_logits = logits[row]}});
  }
  std::vector<const Matrix*> tables(inputs.size());
  std::ranges::transform(inputs, tables.begin(), [&](const Table& in) { return &rig_.lookup(in); });

  const auto forward = [&] {
    for (const Attention& layer : layers_) {
      rig_->embed(*tables[layer.layer], nullptr, *qkv_);
      rig_->attend(*qkv_, layer, layer.layer == shape_.watched_layer ? *watched_ : *unwatched_);
    }
    rig_.finish_unchanged(*watched_);
  };
  return rig_.step(batch, forward, head_);
}

Estimates AttentionRig::expected_output(const Pending& chunk, std::size_t position) const {
  const Attention& layer = layers_[shape_.watched_layer];
  const std::size_t count = layer.window > 0 ? std::min(layer.window, position + 1) : position + 1;
  Estimates out;
  for (std::size_t head = 0; head < shape_.heads; ++head) {
    const std::size_t kv_head = head / (shape_.heads / shape_.kv_heads);
    const std::size_t offset = (layer.layer * shape_.kv_heads + kv_head) * shape_.head_dim;
    std::vector<reference::KeyValue> seen;
    for (const auto& other : std::span(chunk.positions).subspan(position + 1 - count, count)) {
      seen.push_back({std::span(other->keys).subspan(offset, shape_.head_dim),
                      std::span(other->values).subspan(offset, shape_.head_dim)});
    }
    const Estimates query =
        encode(chunk.positions[position]->qkv[layer.layer], head, position, query_norm_);
    append(out, reference::attend(query, seen, layer.scale, rig_.shape().element));
  }
  return out;
}

void AttentionRig::expect_stored(const Sequence& sequence) const {
  const std::size_t length = sequence.positions.size();
  for (std::size_t first = 0; first < length; first += kPageTokens) {
    const States stored = rig_.export_states(sequence.pages[first / kPageTokens], 0,
                                             std::min(kPageTokens, length - first));
    for (std::size_t slot = 0; slot < stored.keys.size(); ++slot) {
      const Position& expected = *sequence.positions[first + slot];
      ASSERT_TRUE(reference::matches(stored.keys[slot], expected.keys)) << "at " << first + slot;
      ASSERT_TRUE(reference::matches(stored.values[slot], expected.values)) << first + slot;
      ASSERT_EQ(stored.hidden[slot], expected.hidden) << "at " << first + slot;
    }
  }
}

std::vector<AttentionRig::RowBits> AttentionRig::step() {
  Table logits;
  const Rig::Outcome outcome = run(logits);
  EXPECT_EQ(outcome.failed_chunks, std::vector<std::size_t>());

  std::size_t row = 0;
  for (const Pending& chunk : pending_) {
    const std::size_t end = chunk.positions.size();
    SCOPED_TRACE(concat("chunk ", &chunk - pending_.data(), ", which ends at ", end));
    bool has_failed = false;
    for (std::size_t position = end - chunk.count; position < end; ++position) {
      const std::vector<float>& hidden = outcome.hidden[row++];
      chunk.positions[position]->hidden = hidden;
      if (hidden.empty() || has_failed) continue;
      const auto verdict = reference::matches(hidden, expected_output(chunk, position));
      EXPECT_TRUE(verdict) << "at " << position;
      has_failed = !verdict;
    }
  }
  for (const Pending& chunk : std::exchange(pending_, {})) expect_stored(*chunk.sequence);

  std::vector<RowBits> bits(logits.size());
  for (std::size_t i = 0; i < bits.size(); ++i) {
    bits[i] = {bits_of(outcome.hidden[i]), bits_of(logits[i])};
  }
  return bits;
}

std::vector<std::size_t> AttentionRig::failing_step() {
  Table logits;
  const Rig::Outcome outcome = run(logits);
  for (const Pending& chunk : std::exchange(pending_, {})) {
    if (chunk.extended == nullptr) continue;
    chunk.extended->positions.resize(chunk.positions.size() - chunk.count);
    chunk.extended->pages.resize(ceil_div(chunk.extended->positions.size(), kPageTokens));
  }
  return outcome.failed_chunks;
}

}  // namespace kvfork::testing
