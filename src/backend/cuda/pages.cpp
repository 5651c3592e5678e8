#include "backend/cuda/pages.h"

#include <algorithm>
#include <cstring>

namespace kvfork::cuda {
namespace {

// Calls move(states, record, bytes) for each vector of `count` records and of the tokens of
// `states` from `at` on.
template <typename States, typename Byte, typename Move>
void for_each_vector(const RecordLayout& layout, States& states, std::size_t at, Byte* records,
                     std::size_t count, const Move& move) {
  std::size_t offset = 0;
  for (const LayerLayout& layer : layout.layers) {
    offset += at * layer.kv_heads * layer.head_dim * size_of(layer.element);
  }
  for (std::size_t token = 0; token < count; ++token) {
    Byte* record = records + token * layout.bytes();
    for (const LayerLayout& layer : layout.layers) {
      const std::size_t bytes = layer.head_dim * size_of(layer.element);
      for (std::size_t head = 0; head < layer.kv_heads; ++head, offset += bytes) {
        move(&states.keys[offset], record + layer.offset + layer.key_offset(head), bytes);
        move(&states.values[offset], record + layer.offset + layer.value_offset(head), bytes);
      }
    }
    if (states.hidden.empty()) continue;
    move(&states.hidden[(at + token) * layout.hidden_size], record + layout.hidden_offset,
         layout.hidden_size * sizeof(float));
  }
}

}  // namespace

RecordLayout::RecordLayout(const StateShape& shape) : hidden_size(shape.hidden_size) {
  for (const LayerShape& layer : shape.layers) {
    layers.push_back({layer.kv_heads, layer.head_dim, shape.element, hidden_offset});
    hidden_offset += layers.back().layer_bytes();
    most_layer_bytes = std::max(most_layer_bytes, layers.back().layer_bytes());
  }
}

Pages::Pages(const StateShape& shape, std::size_t count)
    : layout_(shape), count_(count), blocks_(ceil_div(count, kPagesPerBlock)) {}

std::byte* Pages::record(PageId page, std::size_t slot) const {
  return blocks_[page / kPagesPerBlock].data() +
         (page % kPagesPerBlock * kPageTokens + slot) * layout_.bytes();
}

float* Pages::hidden(PageId page, std::size_t slot) const {
  return reinterpret_cast<float*>(record(page, slot) + layout_.hidden_offset);
}

std::byte* Pages::claim(PageId page, std::size_t slot) {
  if (Allocation& block = blocks_[page / kPagesPerBlock]; block.size() == 0) {
    const std::size_t pages =
        std::min(kPagesPerBlock, count_ - page / kPagesPerBlock * kPagesPerBlock);
    block = Allocation(Allocation::Side::kCard, pages * kPageTokens * layout_.bytes());
  }
  return record(page, slot);
}

void Pages::copy(PageCopy copy, std::size_t slots, Stream& stream) {
  // The source too may be new in this step.
  const std::byte* from = claim(copy.from, 0);
  stream.copy(from, slots * layout_.bytes(), claim(copy.to, 0));
}

void Pages::discard(std::span<const PageId> ascending) {
  for (std::size_t i = 0; i < ascending.size(); ++i) {
    const std::size_t first = ascending[i];
    const std::size_t pages = std::min(kPagesPerBlock, count_ - first);
    const bool is_whole = first % kPagesPerBlock == 0 && i + pages <= ascending.size() &&
                          ascending[i + pages - 1] == first + pages - 1;
    if (is_whole) blocks_[first / kPagesPerBlock] = Allocation();
  }
}

void Pages::import_states(const TokenStates& states, PageId page, std::size_t slot,
                          Stream& stream) {
  std::vector<std::byte> records(states.tokens * layout_.bytes());
  for_each_vector(
      layout_, states, 0, records.data(), states.tokens,
      [](const void* own, void* record, std::size_t bytes) { std::memcpy(record, own, bytes); });
  stream.send(records, claim(page, slot));
}

void Pages::export_states(PageId page, std::size_t slot, std::size_t count, TokenStates& out,
                          std::size_t at, Stream& stream) const {
  stream.download(record(page, slot), count * layout_.bytes(),
                  [this, &out, at, count](std::span<const std::byte> records) {
                    for_each_vector(layout_, out, at, records.data(), count,
                                    [](void* own, const void* record, std::size_t bytes) {
                                      std::memcpy(own, record, bytes);
                                    });
                  });
}

}  // namespace kvfork::cuda
