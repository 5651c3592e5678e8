#include "backend/cuda/step.h"

#include <algorithm>
#include <unordered_map>
#include <variant>

namespace kvfork::cuda {

Step::Step(const Batch& batch, Pages& pages, Stream& stream) : batch_(&batch) {
  Places places(batch.rows());
  place_stored_rows(pages, stream, places);
  place_transient_rows(pages.layout(), stream, places);
  upload(places, stream);
}

void Step::place_stored_rows(Pages& pages, Stream& stream, Places& places) const {
  struct Arrival {
    std::size_t row;
    std::size_t slot;
  };
  std::unordered_map<PageId, std::vector<Arrival>> arrivals;
  const auto place = [&](PageId page, Arrival arrival) {
    std::byte* record = pages.claim(page, arrival.slot);
    places[arrival.row].push_back({.states = record, .hidden = pages.hidden(page, arrival.slot)});
    arrivals[page].push_back(arrival);
  };

  for (const Chunk& chunk : batch_->chunks) {
    if (chunk.copy) {
      const std::size_t slots = chunk.position % kPageTokens;
      pages.copy(*chunk.copy, slots, stream);
      for (const Arrival arrival : arrivals[chunk.copy->from]) {
        if (arrival.slot < slots) place(chunk.copy->to, arrival);
      }
    }
    for (std::size_t i = 0; i < chunk.count && !chunk.is_transient(); ++i) {
      const std::size_t position = chunk.position + i;
      place(chunk.pages[position / kPageTokens], {chunk.row + i, position % kPageTokens});
    }
  }
}

void Step::place_transient_rows(const RecordLayout& layout, Stream& stream, Places& places) {
  std::size_t rows = 0;
  for (const Chunk& chunk : batch_->chunks) {
    rows += chunk.is_transient() ? chunk.count : 0;
    transient_hidden_.rows += chunk.is_transient() ? 1 : 0;
  }
  transient_hidden_.width = layout.hidden_size;
  transient_hidden_.data = stream.borrow<float>(transient_hidden_.rows * transient_hidden_.width);
  auto* keys = stream.borrow<std::byte>(rows * layout.most_layer_bytes);

  std::size_t transient_chunks = 0;
  for (const Chunk& chunk : batch_->chunks) {
    transient_keys_.push_back(chunk.is_transient() ? keys : nullptr);
    if (!chunk.is_transient()) continue;
    for (std::size_t i = 0; i < chunk.count; ++i, keys += layout.most_layer_bytes) {
      places[chunk.row + i].push_back({.states = keys, .is_transient = true});
    }
    places[chunk.row + chunk.count - 1].back().hidden = transient_hidden_[transient_chunks++];
  }
}

void Step::upload(const Places& places, Stream& stream) {
  std::vector<RowPlaces> rows;
  std::vector<Place> all;
  for (std::uint32_t index = 0; index < batch_->chunks.size(); ++index) {
    const Chunk& chunk = batch_->chunks[index];
    for (std::size_t i = 0; i < chunk.count; ++i) {
      const auto first = static_cast<std::uint32_t>(all.size());
      all.insert(all.end(), places[chunk.row + i].begin(), places[chunk.row + i].end());
      rows.push_back({.chunk = index,
                      .position = static_cast<std::uint32_t>(chunk.position + i),
                      .first = first,
                      .end = static_cast<std::uint32_t>(all.size())});
    }
  }
  destinations_ = {.rows = stream.upload(rows),
                   .places = stream.upload(all),
                   .failed = stream.borrow<std::uint32_t>(batch_->chunks.size())};
  stream.zero(destinations_.failed, batch_->chunks.size() * sizeof(std::uint32_t));
}

const Embed::Input* Step::upload_inputs(std::size_t width, Stream& stream) const {
  std::vector<Embed::Input> inputs;
  for (const Chunk& chunk : batch_->chunks) {
    for (std::size_t i = 0; i < chunk.count; ++i) {
      Embed::Input input{.position = static_cast<std::uint32_t>(chunk.position + i)};
      const RowInput& given = batch_->inputs[chunk.row + i];
      if (const Token* token = std::get_if<Token>(&given)) {
        input.token = static_cast<std::uint32_t>(*token);
      } else {
        input.vector = stream.upload(std::span(std::get<const float*>(given), width));
      }
      inputs.push_back(input);
    }
  }
  return stream.upload(inputs);
}

void Step::download_results(Stream& stream) {
  stream.download(destinations_.failed, batch_->chunks.size(), [this](auto arrived) {
    arrived_failures_.assign(arrived.begin(), arrived.end());
  });
  arrived_hidden_.resize(transient_hidden_.rows * transient_hidden_.width);
  stream.download_into(transient_hidden_.data, arrived_hidden_);
}

std::vector<std::size_t> Step::deliver_results() const {
  std::vector<std::size_t> failed;
  std::span hidden = arrived_hidden_;
  for (std::size_t index = 0; index < arrived_failures_.size(); ++index) {
    if (arrived_failures_[index] != 0) failed.push_back(index);
    if (const Chunk& chunk = batch_->chunks[index]; chunk.is_transient()) {
      std::ranges::copy(hidden.first(transient_hidden_.width), chunk.transient_hidden);
      hidden = hidden.subspan(transient_hidden_.width);
    }
  }
  return failed;
}

}  // namespace kvfork::cuda
