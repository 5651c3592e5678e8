#include "backend/cuda/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"

namespace kvfork::cuda {

Stream::Stream(int card) : card_(card) {
  const OnCard on_card(card);
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
}

Stream::~Stream() {
  abandon();
  clean_up(card_, [&] { return cudaStreamDestroy(stream_); });
}

cudaStream_t Stream::queue() {
  is_busy_ = true;
  return stream_;
}

void Stream::send(std::span<const std::byte> values, void* to) {
  if (values.empty()) return;
  // A copy from memory that is not pinned may wait for the whole stream.
  std::byte* staged = pinned_.take(values.size());
  std::memcpy(staged, values.data(), values.size());
  check(cudaMemcpyAsync(to, staged, values.size(), cudaMemcpyHostToDevice, queue()),
        "copy from the host");
}

const std::byte* Stream::fetch(const void* from, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (!deliveries_.empty() && pinned_.taken() + bytes > kMostStagedBytes) deliver();
  std::byte* staged = pinned_.take(bytes);
  check(cudaMemcpyAsync(staged, from, bytes, cudaMemcpyDeviceToHost, queue()), "copy to the host");
  return staged;
}

void Stream::download_into(const float* from, std::span<float> out) {
  for (std::size_t first = 0; first < out.size(); first += kPieceFloats) {
    download(from + first, std::min(kPieceFloats, out.size() - first),
             [to = &out[first]](auto arrived) { std::ranges::copy(arrived, to); });
  }
}

void Stream::copy(const void* from, std::size_t bytes, void* to) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, queue()), "copy memory");
}

void Stream::zero(void* bytes, std::size_t count) {
  if (count > 0) check(cudaMemsetAsync(bytes, 0, count, queue()), "clear memory");
}

void Stream::deliver() {
  if (is_busy_) check(cudaStreamSynchronize(stream_), "finish its work");
  for (const auto& delivery : deliveries_) delivery();
  deliveries_.clear();
  pinned_.reset();
}

void Stream::wait() {
  deliver();
  recycle();
}

void Stream::abandon() noexcept {
  if (is_busy_) clean_up(card_, [&] { return cudaStreamSynchronize(stream_); });
  recycle();
}

void Stream::recycle() noexcept {
  is_busy_ = false;
  deliveries_.clear();
  retired_.clear();
  on_card_.reset();
  pinned_.reset();
}

std::byte* Stream::Arena::take(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  const std::size_t last = blocks_.empty() ? 0 : blocks_.back().size();
  std::size_t first = round_up(used_, Allocation::kAlignment);
  if (first + bytes > last) {
    blocks_.emplace_back(side_, std::max(bytes, 2 * last));
    first = 0;
  }
  used_ = first + bytes;
  taken_ += bytes;
  return blocks_.back().data() + first;
}

void Stream::Arena::reset() noexcept {
  if (!blocks_.empty()) blocks_.erase(blocks_.begin(), blocks_.end() - 1);
  // One unusual step must not keep its memory for good.
  if (!blocks_.empty() && blocks_.back().size() > kMostKeptBytes) blocks_.clear();
  used_ = taken_ = 0;
}

void Buffer::grow(Stream& stream, std::size_t bytes) {
  if (bytes <= memory_.size()) return;
  // Contexts grow a little with every step.
  const std::size_t size = std::max(bytes, memory_.size() + memory_.size() / 4);
  stream.retire(std::move(memory_));
  memory_ = Allocation(Allocation::Side::kCard, size);
}

}  // namespace kvfork::cuda
