#include "backend/cuda/step.h"

#include <algorithm>
#include <unordered_map>
#include <variant>

namespace kvfork::cuda {

Step::Step(const Batch& batch, Pages& pages, Stream& stream) : batch_(&batch) {
  Places places(batch.rows());
  place_stored_rows(pages, stream, places);
  place_loose_rows(pages.layout(), stream, places);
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
    places[arrival.row].push_back(
        {record, pages.layout().layer_bytes(), pages.hidden(page, arrival.slot)});
    arrivals[page].push_back(arrival);
  };

  for (const Strand& strand : batch_->strands) {
    if (strand.copy) {
      const std::size_t slots = strand.position % kPageTokens;
      pages.copy(*strand.copy, slots, stream);
      for (const Arrival arrival : arrivals[strand.copy->from]) {
        if (arrival.slot < slots) place(strand.copy->to, arrival);
      }
    }
    for (std::size_t i = 0; i < strand.count && !strand.is_loose(); ++i) {
      const std::size_t position = strand.position + i;
      place(strand.pages[position / kPageTokens], {strand.row + i, position % kPageTokens});
    }
  }
}

void Step::place_loose_rows(const RecordLayout& layout, Stream& stream, Places& places) {
  std::size_t rows = 0;
  for (const Strand& strand : batch_->strands) {
    rows += strand.is_loose() ? strand.count : 0;
    loose_hidden_.rows += strand.is_loose() ? 1 : 0;
  }
  loose_hidden_.width = layout.hidden_size;
  loose_hidden_.data = stream.borrow<float>(loose_hidden_.rows * loose_hidden_.width);
  auto* keys = stream.borrow<std::byte>(rows * layout.layer_bytes());

  std::size_t loose_strands = 0;
  for (const Strand& strand : batch_->strands) {
    loose_keys_.push_back(strand.is_loose() ? keys : nullptr);
    if (!strand.is_loose()) continue;
    for (std::size_t i = 0; i < strand.count; ++i, keys += layout.layer_bytes()) {
      places[strand.row + i].push_back({.first_layer = keys});
    }
    places[strand.row + strand.count - 1].back().hidden = loose_hidden_[loose_strands++];
  }
}

void Step::upload(const Places& places, Stream& stream) {
  std::vector<RowPlaces> rows;
  std::vector<Place> all;
  for (std::uint32_t index = 0; index < batch_->strands.size(); ++index) {
    const Strand& strand = batch_->strands[index];
    for (std::size_t i = 0; i < strand.count; ++i) {
      const auto first = static_cast<std::uint32_t>(all.size());
      all.insert(all.end(), places[strand.row + i].begin(), places[strand.row + i].end());
      rows.push_back({.strand = index,
                      .position = static_cast<std::uint32_t>(strand.position + i),
                      .first = first,
                      .end = static_cast<std::uint32_t>(all.size())});
    }
  }
  destinations_ = {.rows = stream.upload(rows),
                   .places = stream.upload(all),
                   .failed = stream.borrow<std::uint32_t>(batch_->strands.size())};
  stream.zero(destinations_.failed, batch_->strands.size() * sizeof(std::uint32_t));
}

const Embed::Input* Step::upload_inputs(std::size_t width, Stream& stream) const {
  std::vector<Embed::Input> inputs;
  for (const Strand& strand : batch_->strands) {
    for (std::size_t i = 0; i < strand.count; ++i) {
      Embed::Input input{.position = static_cast<std::uint32_t>(strand.position + i)};
      const RowInput& given = batch_->inputs[strand.row + i];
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
  const auto keep_in = [](auto& kept) {
    return [&kept](auto arrived) { kept.assign(arrived.begin(), arrived.end()); };
  };
  stream.download(destinations_.failed, batch_->strands.size(), keep_in(arrived_failures_));
  stream.download(loose_hidden_.data, loose_hidden_.rows * loose_hidden_.width,
                  keep_in(arrived_hidden_));
}

std::vector<std::size_t> Step::deliver_results() const {
  std::vector<std::size_t> failed;
  std::span hidden = arrived_hidden_;
  for (std::size_t index = 0; index < arrived_failures_.size(); ++index) {
    if (arrived_failures_[index] != 0) failed.push_back(index);
    if (const Strand& strand = batch_->strands[index]; strand.is_loose()) {
      std::ranges::copy(hidden.first(loose_hidden_.width), strand.loose_hidden);
      hidden = hidden.subspan(loose_hidden_.width);
    }
  }
  return failed;
}

}  // namespace kvfork::cuda
