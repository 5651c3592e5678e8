#include "backend/cpu/pages.h"

#include <algorithm>
#include <cstring>

namespace kvfork::cpu {

Pages::Pages(const StateShape& shape, std::size_t count)
    : shape_(shape),
      starts_(starts_of(shape)),
      stride_(page_bytes(shape)),
      memory_(count * stride_),
      snapshot_layout_(shape.recurrent, stride_),
      held_snapshot_(count) {}

std::vector<Pages::Start> Pages::starts_of(const StateShape& shape) {
  std::vector<Start> starts(1);
  for (const LayerShape& layer : shape.layers) {
    const std::size_t slice = SliceLayout(shape.element, layer.head_dim).bytes();
    starts.push_back({starts.back().in_page + layer.kv_heads * slice,
                      starts.back().in_token + layer.width() * size_of(shape.element)});
  }
  return starts;
}

std::size_t Pages::page_bytes(const StateShape& shape) {
  const std::size_t slice = SliceLayout(shape.element, shape.layers.front().head_dim).bytes();
  const std::size_t hidden = kPageTokens * shape.hidden_size * sizeof(float);
  const std::size_t least = std::max(starts_of(shape).back().in_page + hidden,
                                     SnapshotLayout::largest_strip(shape.recurrent));
  // An odd number of slices, so that one head's slices of successive pages share no cache sets.
  return (ceil_div(least, slice) | 1) * slice;
}

void Pages::use_for_snapshot(std::span<const PageId> pages) {
  for (const PageId page : pages) held_snapshot_[page] = true;
}

void Pages::use_for_tokens(PageId page) {
  if (held_snapshot_[page]) std::memset(bytes(page), 0, starts_.back().in_page);
  held_snapshot_[page] = false;
}

void Pages::copy(PageCopy copy) {
  use_for_tokens(copy.to);
  std::memcpy(bytes(copy.to), bytes(copy.from), stride_);
}

void Pages::discard(std::span<const PageId> ascending) {
  // Neighbours go together, or no huge page would ever be whole.
  for (std::size_t first = 0, end = 0; first < ascending.size(); first = end) {
    while (end < ascending.size() && ascending[end] - ascending[first] == end - first) ++end;
    memory_.discard(ascending[first] * stride_, (end - first) * stride_);
  }
}

std::size_t Pages::vector_offset(std::size_t token, std::size_t layer, std::size_t head) const {
  return token * starts_.back().in_token + starts_[layer].in_token +
         head * shape_.layers[layer].head_dim * size_of(shape_.element);
}

void Pages::import_states(const TokenStates& states, PageId page, std::size_t slot,
                          ThreadPool& pool) {
  use_for_tokens(page);
  pool.run(shape_.layers.size(), [&](std::size_t layer, std::size_t /*thread*/) {
    for (std::size_t head = 0; head < shape_.layers[layer].kv_heads; ++head) {
      std::byte* slice = bytes(page) + slice_offset(layer, head);
      for (std::size_t token = 0; token < states.tokens; ++token) {
        const std::size_t offset = vector_offset(token, layer, head);
        layout(layer).put(slice, slot + token, &states.keys[offset], &states.values[offset]);
      }
    }
  });
  std::ranges::copy(states.hidden, hidden(page, slot));
}

void Pages::export_states(PageId page, std::size_t slot, std::size_t count, TokenStates& out,
                          std::size_t at) const {
  for (std::size_t layer = 0; layer < shape_.layers.size(); ++layer) {
    for (std::size_t head = 0; head < shape_.layers[layer].kv_heads; ++head) {
      const std::byte* slice = bytes(page) + slice_offset(layer, head);
      for (std::size_t token = 0; token < count; ++token) {
        const std::size_t offset = vector_offset(at + token, layer, head);
        layout(layer).get(slice, slot + token, &out.keys[offset], &out.values[offset]);
      }
    }
  }
  std::copy_n(hidden(page, slot), count * shape_.hidden_size, &out.hidden[at * shape_.hidden_size]);
}

template <typename Visit>
void Pages::for_strip_rows(std::span<const PageId> pages, const Visit& visit) const {
  std::size_t first = 0;
  for (const SnapshotLayout::Part& part : snapshot_layout_.parts()) {
    for (const SnapshotLayout::Strip& each : part.strips) {
      for (std::size_t row = 0; row < part.rows; ++row) {
        visit(strip(pages, each) + row * part.stride,
              first + (each.head * part.rows + row) * part.columns + each.column, each.columns);
      }
    }
    first += part.floats();
  }
}

void Pages::import_snapshot(std::span<const float> floats, std::span<const PageId> pages) {
  use_for_snapshot(pages);
  for_strip_rows(pages, [&](float* row, std::size_t offset, std::size_t count) {
    std::copy_n(&floats[offset], count, row);
  });
}

void Pages::export_snapshot(std::span<const PageId> pages, std::span<float> floats) const {
  for_strip_rows(pages, [&](const float* row, std::size_t offset, std::size_t count) {
    std::copy_n(row, count, &floats[offset]);
  });
}

}  // namespace kvfork::cpu
