#include "conformance/harness/rig.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "engine/load/devices.h"

namespace kvfork::testing {
namespace {

constexpr std::size_t kThreads = 3;

void put_rows(const Table& rows, Element element, void* out) {
  const std::size_t width = rows.front().size();
  for (std::size_t row = 0; row < rows.size(); ++row) {
    convert(rows[row].data(), Element::kFloat32,
            static_cast<std::byte*>(out) + row * width * size_of(element), element, width);
  }
}

Table get_rows(const void* from, Element element, std::size_t count, std::size_t width) {
  Table rows(count, std::vector<float>(width));
  for (std::size_t row = 0; row < count; ++row) {
    convert(static_cast<const std::byte*>(from) + row * width * size_of(element), element,
            rows[row].data(), Element::kFloat32, width);
  }
  return rows;
}

std::size_t key_width(const StateShape& shape) {
  return shape.key_bytes() / size_of(shape.element);
}

}  // namespace

Rig::Rig(const Target& target, StateShape shape, std::size_t pages)
    : backend_(open_backend(target.device, target.formats(), kThreads, profile_)),
      shape_(std::move(shape)),
      page_ids_(pages) {
  std::iota(page_ids_.begin(), page_ids_.end(), 0);
  shape_.element = backend_->formats().state;
  // The epsilon swallows the mean square, and the weight undoes its root.
  identity_ = make_norm({std::vector(shape_.hidden_size, 0x1p40F), {}, 0x1p80F});
  unused_head_ = &pack({.parts = {tensor_of({std::vector(shape_.hidden_size, 1.0F)})}});
  backend_->open_pages(shape_, pages);
}

const Matrix& Rig::pack(const MatrixSource& source) {
  return *matrices_.emplace_back(backend_->pack(source));
}

const Matrix& Rig::lookup(const Table& rows) {
  return pack({.parts = {tensor_of(rows)}, .is_exact = true});
}

Activations& Rig::activations() { return *activations_.emplace_back(backend_->make_activations()); }

std::unique_ptr<const Norm> Rig::make_norm(const reference::NormWeights& norm) {
  return backend_->make_norm(norm.weight, norm.bias, norm.epsilon);
}

void Rig::finish_unchanged(Activations& hidden) { backend_->finish(hidden, *identity_); }

Batch Rig::straight_batch(std::size_t rows, std::size_t position) const {
  const auto pages = std::span(page_ids_).first(ceil_div(position + rows, kPageTokens));
  Batch batch = {.chunks = {{.position = position, .count = rows, .pages = pages}}};
  for (std::size_t row = 0; row < rows; ++row) batch.inputs.emplace_back(static_cast<Token>(row));
  return batch;
}

Rig::Outcome Rig::step(const Batch& batch, const std::function<void()>& forward,
                       const Matrix* head) {
  backend_->begin(batch);
  forward();
  Outcome outcome = {.hidden = Table(batch.rows())};
  outcome.answers = backend_->head(head != nullptr ? *head : *unused_head_, batch.head_rows);
  outcome.failed_chunks = backend_->failed_chunks();

  for (const Chunk& chunk : batch.chunks) {
    if (chunk.is_transient()) {
      outcome.hidden[chunk.row + chunk.count - 1].assign(
          chunk.transient_hidden, chunk.transient_hidden + shape_.hidden_size);
      continue;
    }
    for (std::size_t done = 0, count = 0; done < chunk.count; done += count) {
      const std::size_t position = chunk.position + done;
      count = std::min(chunk.count - done, kPageTokens - position % kPageTokens);
      States states =
          export_states(chunk.pages[position / kPageTokens], position % kPageTokens, count);
      std::ranges::move(states.hidden, &outcome.hidden[chunk.row + done]);
    }
  }
  return outcome;
}

std::vector<float> Rig::logits(const Matrix& head, std::size_t count,
                               std::span<const float> hidden) {
  std::vector<float> all(count, std::numeric_limits<float>::quiet_NaN());
  const HeadRow row = {.hidden = hidden.data(), .reduction = {.all_logits = all}};
  backend_->head(head, {&row, 1});
  return all;
}

States Rig::random_states(Dice& dice, std::size_t tokens, float spread) const {
  return {.keys = held_as(shape_.element, random_table(dice, tokens, key_width(shape_), spread)),
          .values = held_as(shape_.element, random_table(dice, tokens, key_width(shape_), spread)),
          .hidden = random_table(dice, tokens, shape_.hidden_size, spread)};
}

void Rig::import_states(const States& states, PageId page, std::size_t slot) {
  TokenStates packed;
  packed.resize(shape_, states.keys.size());
  put_rows(states.keys, shape_.element, packed.keys.data());
  put_rows(states.values, shape_.element, packed.values.data());
  put_rows(states.hidden, Element::kFloat32, packed.hidden.data());
  backend_->import_states(packed, page, slot);
}

States Rig::export_states(PageId page, std::size_t slot, std::size_t count) const {
  TokenStates packed;
  packed.resize(shape_, count);
  backend_->export_states(page, slot, count, packed, 0);
  return {.keys = get_rows(packed.keys.data(), shape_.element, count, key_width(shape_)),
          .values = get_rows(packed.values.data(), shape_.element, count, key_width(shape_)),
          .hidden = get_rows(packed.hidden.data(), Element::kFloat32, count, shape_.hidden_size)};
}

}  // namespace kvfork::testing
