// Kernels that put a step's keys, values and hidden states where they belong.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "backend/cuda/kernels/record.h"
#include "backend/cuda/kernels/views.h"

namespace kvfork::cuda {

// A record in a page, or a transient row's room for one layer at a time.
struct Place {
  std::byte* states = nullptr;
  bool is_transient = false;
  float* hidden = nullptr;  // Null if it is not wanted.
};

// A row has a place in its own page, and one in each copy of that page that the step makes.
struct RowPlaces {
  std::uint32_t chunk = 0;
  std::uint32_t position = 0;
  std::uint32_t first = 0;
  std::uint32_t end = 0;
};

struct Destinations {
  const RowPlaces* rows = nullptr;
  const Place* places = nullptr;
  std::uint32_t* failed = nullptr;  // By chunk: set to 1 at a number that is out of range.
};

// Normalises, rotates and rounds each head. Keys and values go to their places, with zeros for any
// number that is out of range.
struct StoreHeads {
  FloatRows qkv;
  std::size_t heads = 0;
  LayerLayout layout;
  NormView query_norm;
  NormView key_norm;
  const float* frequencies = nullptr;
  std::size_t rotated = 0;  // How many numbers of each head: two for each frequency.
  float rope_scale = 1;
  Destinations to;
  std::byte* queries = nullptr;  // [rows, heads], each laid out as a key is.
};

// Normalises the rows in place, if there is a norm, and copies them to their places.
struct StoreHidden {
  FloatRows hidden;
  NormView norm;
  Destinations to;
};

void queue(const StoreHeads& arguments, cudaStream_t stream);
void queue(const StoreHidden& arguments, cudaStream_t stream);

}  // namespace kvfork::cuda
