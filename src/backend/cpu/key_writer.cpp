#include "backend/cpu/key_writer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace kvfork::cpu {

void KeyWriter::begin(const Batch& batch) {
  batch_ = &batch;
  failed_ = std::vector<std::atomic<bool>>(batch.chunks.size());
  angles_of_ = nullptr;
  positions_.clear();
  stretches_.clear();
  const bool has_copies =
      std::ranges::any_of(batch.chunks, [](const Chunk& chunk) { return chunk.copy.has_value(); });
  for (std::size_t index = 0; index < batch.chunks.size(); ++index) {
    const Chunk& chunk = batch.chunks[index];
    for (std::size_t i = 0; i < chunk.count; ++i) {
      const std::size_t position = positions_.emplace_back(chunk.position + i);
      if (chunk.is_replay) continue;
      if (i == 0 || position % kPageTokens == 0) {
        const std::size_t depth = position / kPageTokens;
        if (!chunk.is_transient()) pages_->use_for_tokens(chunk.pages[depth]);
        const std::size_t queue = chunk.is_transient() ? ~index
                                  : has_copies         ? depth
                                                       : chunk.pages[depth];
        stretches_.push_back(
            {.queue = queue, .chunk = index, .depth = depth, .row = chunk.row + i});
      }
      ++stretches_.back().rows;
    }
  }
  std::ranges::sort(stretches_, {}, [](const Stretch& s) { return std::pair(s.queue, s.row); });
  queues_.clear();
  for (auto first = stretches_.begin(), end = first; first != stretches_.end(); first = end) {
    while (end != stretches_.end() && end->queue == first->queue) ++end;
    queues_.emplace_back(first, end);
  }
}

std::size_t KeyWriter::key_offset(const Attention& attention, std::size_t head) const {
  return (attention.heads + head) * shape_of(attention).head_dim;
}

std::size_t KeyWriter::value_offset(const Attention& attention, std::size_t head) const {
  return key_offset(attention, shape_of(attention).kv_heads + head);
}

void KeyWriter::prepare_angles(const std::vector<float>& frequencies, float scale) {
  angles_of_ = &frequencies;
  const std::size_t half = frequencies.size();
  angles_.reshape(batch_->rows(), 2 * half);
  constexpr std::size_t kAngleCost = 64;  // In elements of plain work.
  context_.for_rows(
      batch_->rows(), kAngleCost * half, [&](std::size_t row, std::size_t end, std::size_t) {
        for (; row < end; ++row) {
          for (std::size_t pair = 0; pair < half; ++pair) {
            // The angle is rounded to float32 as transformers rounds it. Its cosine is then taken
            // in double, so that every C library agrees on the float.
            const double angle = static_cast<float>(positions_[row]) * frequencies[pair];
            angles_[row][pair] = static_cast<float>(std::cos(angle)) * scale;
            angles_[row][half + pair] = static_cast<float>(std::sin(angle)) * scale;
          }
        }
      });
}

const float* KeyWriter::encode(const float* head, std::size_t row, const Attention& attention,
                               const Norm* norm, float* out) const {
  if (norm != nullptr) {
    static_cast<const NormWeights*>(norm)->apply(context_.kernels, std::exchange(head, out), out);
  }
  if (attention.frequencies) {
    const std::size_t half = attention.frequencies->size();
    if (head != out)
      std::copy(head + 2 * half, head + shape_of(attention).head_dim, out + 2 * half);
    context_.kernels.rotate(std::exchange(head, out), 2 * half, angles_[row], angles_[row] + half,
                            out);
  }
  return head;
}

template <typename Write>
void KeyWriter::for_stretches(std::size_t parts, std::size_t row_cost, const Write& write_part) {
  if (queues_.empty()) return;
  const auto run_tasks = [&](std::size_t task, std::size_t end, std::size_t) {
    for (; task < end; ++task) {
      for (const Stretch& stretch : queues_[task / parts]) write_part(task % parts, stretch);
    }
  };
  const std::size_t queue_rows = ceil_div(batch_->rows(), queues_.size());
  context_.for_rows(queues_.size() * parts, queue_rows * row_cost, run_tasks);
}

void KeyWriter::write(Rows& qkv, const Attention& attention) {
  if (attention.frequencies && attention.frequencies.get() != angles_of_) {
    prepare_angles(*attention.frequencies, attention.rope_scale);
  }
  if (attention.shares_keys) return;
  const LayerShape& shape = shape_of(attention);
  for_stretches(shape.kv_heads, 8 * shape.head_dim, [&](std::size_t head, const Stretch& stretch) {
    write_head(qkv, attention, head, stretch);
  });
}

void KeyWriter::write_head(Rows& qkv, const Attention& attention, std::size_t head,
                           const Stretch& stretch) {
  const kernels::Kernels& kernels = context_.kernels;
  const std::size_t head_dim = shape_of(attention).head_dim;
  const std::size_t offset = pages_->slice_offset(attention.layer, head);
  const Chunk& chunk = batch_->chunks[stretch.chunk];
  if (chunk.copy && stretch.row == chunk.row) {
    std::memcpy(pages_->bytes(chunk.copy->to) + offset, pages_->bytes(chunk.copy->from) + offset,
                pages_->layout(attention.layer).bytes());
  }
  for (std::size_t row = stretch.row; row < stretch.row + stretch.rows; ++row) {
    qkv.prefetch(row + Rows::kRowsAhead, key_offset(attention, head), head_dim);
    qkv.prefetch(row + Rows::kRowsAhead, value_offset(attention, head), head_dim);
    float* key = qkv[row] + key_offset(attention, head);
    float* value = qkv[row] + value_offset(attention, head);
    encode(key, row, attention, attention.key_norm.get(), key);
    if (!kernels.in_range(key, head_dim) || !kernels.in_range(value, head_dim)) {
      failed_[stretch.chunk] = true;
      std::fill_n(key, head_dim, 0.0F);
      std::fill_n(value, head_dim, 0.0F);
    }
    if (chunk.is_transient()) continue;
    context_.attention.store(key, value, head_dim,
                             pages_->bytes(chunk.pages[stretch.depth]) + offset,
                             positions_[row] % kPageTokens);
  }
}

void KeyWriter::put_transient(const float* qkv_row, const Attention& attention, std::size_t head,
                              std::byte* slice, std::size_t slot) const {
  context_.attention.store(qkv_row + key_offset(attention, head),
                           qkv_row + value_offset(attention, head), shape_of(attention).head_dim,
                           slice, slot);
}

void KeyWriter::write_hidden(const Rows& hidden) {
  // A band of the width does what a head does for keys.
  constexpr std::size_t kBandWidth = 512;
  const std::size_t bands = ceil_div(hidden.width(), kBandWidth);
  for_stretches(bands, kBandWidth, [&](std::size_t band, const Stretch& stretch) {
    const std::size_t first = band * kBandWidth;
    write_band(hidden, first, std::min(kBandWidth, hidden.width() - first), stretch);
  });
}

void KeyWriter::write_band(const Rows& hidden, std::size_t first, std::size_t width,
                           const Stretch& stretch) {
  const Chunk& chunk = batch_->chunks[stretch.chunk];
  if (chunk.copy && stretch.row == chunk.row) {
    for (std::size_t slot = 0; slot < chunk.position % kPageTokens; ++slot) {
      std::copy_n(pages_->hidden(chunk.copy->from, slot) + first, width,
                  pages_->hidden(chunk.copy->to, slot) + first);
    }
  }
  for (std::size_t row = stretch.row; row < stretch.row + stretch.rows; ++row) {
    const float* band = hidden[row] + first;
    if (!context_.kernels.in_range(band, width)) failed_[stretch.chunk] = true;
    if (!chunk.is_transient()) {
      float* slot = pages_->hidden(chunk.pages[stretch.depth], positions_[row] % kPageTokens);
      std::copy_n(band, width, slot + first);
    } else if (row + 1 == chunk.row + chunk.count) {
      std::copy_n(band, width, chunk.transient_hidden + first);
    }
  }
}

std::vector<std::size_t> KeyWriter::failed_chunks() const {
  std::vector<std::size_t> chunks;
  for (std::size_t index = 0; index < failed_.size(); ++index) {
    if (failed_[index]) chunks.push_back(index);
  }
  return chunks;
}

}  // namespace kvfork::cpu
