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
}

std::size_t KeyWriter::key_offset(const Attention& attention, std::size_t head) const {
  return (attention.heads + head) * shape_of(attention).head_dim;
}

std::size_t KeyWriter::value_offset(const Attention& attention, std::size_t head) const {
  return key_offset(attention, shape_of(attention).kv_heads + head);
}

void KeyWriter::prepare_angles(const std::vector<float>& frequencies) {
  angles_of_ = &frequencies;
  const std::size_t half = frequencies.size();
  angles_.reshape(batch_->rows(), 2 * half);
  for (const Chunk& chunk : batch_->chunks) {
    for (std::size_t i = 0; i < chunk.count; ++i) {
      float* out = angles_[chunk.row + i];
      for (std::size_t pair = 0; pair < half; ++pair) {
        // The angle is rounded to float32 as transformers rounds it. Its cosine is then taken in
        // double, so that every C library agrees on the float.
        const double angle = static_cast<float>(chunk.position + i) * frequencies[pair];
        out[pair] = static_cast<float>(std::cos(angle));
        out[half + pair] = static_cast<float>(std::sin(angle));
      }
    }
  }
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

void KeyWriter::write(Rows& qkv, const Attention& attention) {
  if (attention.frequencies && attention.frequencies.get() != angles_of_) {
    prepare_angles(*attention.frequencies);
  }
  // A task is a head, not a row: a copy must see the slots that earlier chunks have just filled.
  context_.for_rows(shape_of(attention).kv_heads, 8 * batch_->rows() * shape_of(attention).head_dim,
                    [&](std::size_t first, std::size_t end, std::size_t /*thread*/) {
                      for (std::size_t head = first; head < end; ++head) {
                        write_head(qkv, attention, head);
                      }
                    });
}

void KeyWriter::write_head(Rows& qkv, const Attention& attention, std::size_t head) {
  const kernels::Kernels& kernels = context_.kernels;
  const std::size_t head_dim = shape_of(attention).head_dim;
  const std::size_t offset = pages_->slice_offset(attention.layer, head);
  for (std::size_t index = 0; index < batch_->chunks.size(); ++index) {
    const Chunk& chunk = batch_->chunks[index];
    if (chunk.copy) {
      std::memcpy(pages_->bytes(chunk.copy->to) + offset, pages_->bytes(chunk.copy->from) + offset,
                  pages_->layout(attention.layer).bytes());
    }
    for (std::size_t i = 0; i < chunk.count; ++i) {
      qkv.prefetch(chunk.row + i + Rows::kRowsAhead, key_offset(attention, head), head_dim);
      qkv.prefetch(chunk.row + i + Rows::kRowsAhead, value_offset(attention, head), head_dim);
      float* key = qkv[chunk.row + i] + key_offset(attention, head);
      float* value = qkv[chunk.row + i] + value_offset(attention, head);
      encode(key, chunk.row + i, attention, attention.key_norm.get(), key);
      if (!kernels.in_range(key, head_dim) || !kernels.in_range(value, head_dim)) {
        failed_[index] = true;
        std::fill_n(key, head_dim, 0.0F);
        std::fill_n(value, head_dim, 0.0F);
      }
      if (chunk.is_transient()) continue;
      const std::size_t position = chunk.position + i;
      context_.attention.store(key, value, head_dim,
                               pages_->bytes(chunk.pages[position / kPageTokens]) + offset,
                               position % kPageTokens);
    }
  }
}

void KeyWriter::put_transient(const float* qkv_row, const Attention& attention, std::size_t head,
                              std::byte* slice, std::size_t slot) const {
  context_.attention.store(qkv_row + key_offset(attention, head),
                           qkv_row + value_offset(attention, head), shape_of(attention).head_dim,
                           slice, slot);
}

void KeyWriter::write_hidden(const Rows& hidden) {
  const std::size_t width = hidden.width();
  for (std::size_t index = 0; index < batch_->chunks.size(); ++index) {
    const Chunk& chunk = batch_->chunks[index];
    if (chunk.copy) {
      std::copy_n(pages_->hidden(chunk.copy->from, 0), chunk.position % kPageTokens * width,
                  pages_->hidden(chunk.copy->to, 0));
    }
    for (std::size_t i = 0; i < chunk.count; ++i) {
      const float* row = hidden[chunk.row + i];
      if (!context_.kernels.in_range(row, width)) failed_[index] = true;
      const std::size_t position = chunk.position + i;
      std::copy_n(row, width,
                  chunk.is_transient() ? chunk.transient_hidden
                                       : pages_->hidden(chunk.pages[position / kPageTokens],
                                                        position % kPageTokens));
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
