#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/batch.h"
#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/store.h"
#include "backend/cuda/pages.h"
#include "backend/cuda/stream.h"

namespace kvfork::cuda {

// A batch as the card sees it: where each row comes from and where its states go. What it has on
// the card is borrowed from the stream, until the step's one wait.
//
// A page copy must see what earlier chunks store in this same step. So that every row can be
// stored at once, the copy is made first, and those rows are stored in both pages.
class Step {
 public:
  Step(const Batch& batch, Pages& pages, Stream& stream);

  const Batch& batch() const { return *batch_; }
  const Destinations& destinations() const { return destinations_; }
  // By chunk: one layer's keys and values of its rows if it is transient, else null.
  const std::vector<const std::byte*>& transient_keys() const { return transient_keys_; }

  const Embed::Input* upload_inputs(std::size_t width, Stream& stream) const;
  // After the last kernel that stores.
  void download_results(Stream& stream);
  // After the wait: gives the transient chunks their hidden states, and returns those chunks that
  // failed. Until then nothing is written to the batch, which its caller may yet give up.
  std::vector<std::size_t> deliver_results() const;

 private:
  using Places = std::vector<std::vector<Place>>;  // By row.

  void place_stored_rows(Pages& pages, Stream& stream, Places& places) const;
  void place_transient_rows(const RecordLayout& layout, Stream& stream, Places& places);
  void upload(const Places& places, Stream& stream);

  const Batch* batch_;
  Destinations destinations_;
  std::vector<const std::byte*> transient_keys_;
  FloatRows transient_hidden_;
  std::vector<std::uint32_t> arrived_failures_;
  std::vector<float> arrived_hidden_;
};

}  // namespace kvfork::cuda
