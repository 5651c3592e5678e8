#include "backend/cpu/head.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <variant>

#include "base/processor.h"

namespace kvfork::cpu {
namespace {

// With this many threads for each row, or only one row, the threads share the slices of one row at
// a time. That costs a few barriers a row, so otherwise each thread takes whole rows.
constexpr std::size_t kThreadsToShareARow = 8;

const float* locate(const HeadRow& row, const Pages& pages, const Rows* batch_hidden) {
  if (const auto* cached = std::get_if<HeadRow::Cached>(&row.hidden)) {
    return pages.hidden(cached->page, cached->slot);
  }
  if (const auto* in_batch = std::get_if<HeadRow::InBatch>(&row.hidden)) {
    return (*batch_hidden)[in_batch->row];
  }
  return std::get<const float*>(row.hidden);
}

}  // namespace

Head::Head(const Context& context, Product& product) : context_(context), product_(&product) {
  for (std::size_t thread = 0; thread < context.pool.size(); ++thread) {
    reducers_.emplace_back(context.kernels);
  }
}

std::vector<Reduced> Head::run(const PackedMatrix& matrix, std::span<const HeadRow> rows,
                               const Pages& pages, const Rows* batch_hidden) {
  std::vector<Reduced> results(rows.size());
  find_distinct(rows, pages, batch_hidden, matrix.inputs());

  // Enough rows that the product is bound by arithmetic, and that each thread has one to reduce;
  // few enough that their logits stay small.
  const std::size_t half_block = context_.blocking.block_rows / 2;
  const std::size_t group = context_.in_whole_tiles(std::max(half_block, context_.pool.size()));
  auto reader = readers_.begin();
  for (std::size_t first = 0, count = 0; first < distinct_.size(); first += count) {
    // What is left over joins the last group, where it needs no pass over the weights of its own.
    count = distinct_.size() - first < group + group / 2 ? distinct_.size() - first : group;
    const Profile::Zone projecting(context_.profile, Profile::Part::kHead);
    const Product::Group all = {&matrix, count};
    product_->run([&](std::size_t row) { return distinct_[first + row]; }, nullptr, {&all, 1},
                  logits_);

    const auto end = std::ranges::lower_bound(readers_, first + count, {}, &Reader::state);
    reduce({std::exchange(reader, end), end}, first, rows, results);
  }
  return results;
}

// Texts with a common start read the same states, though from different copies of a page.
void Head::find_distinct(std::span<const HeadRow> rows, const Pages& pages,
                         const Rows* batch_hidden, std::size_t width) {
  readers_.clear();
  for (const HeadRow& row : rows) {
    readers_.push_back({.hidden = locate(row, pages, batch_hidden), .row = readers_.size()});
  }
  const auto precedes = [&](const float* a, const float* b) {
    return std::memcmp(a, b, width * sizeof(float)) < 0;
  };
  std::ranges::sort(readers_, precedes, &Reader::hidden);
  distinct_.clear();
  for (Reader& reader : readers_) {
    if (distinct_.empty() || precedes(distinct_.back(), reader.hidden)) {
      distinct_.push_back(reader.hidden);
    }
    reader.state = distinct_.size() - 1;
  }
}

void Head::reduce(std::span<const Reader> readers, std::size_t first_state,
                  std::span<const HeadRow> rows, std::span<Reduced> results) {
  const Profile::Zone zone(context_.profile, Profile::Part::kSampling);
  const auto reduce_row = [&](std::size_t i, std::size_t thread, ThreadPool* helpers) {
    const Reader& reader = readers[i];
    results[reader.row] =
        reducers_[thread].reduce({logits_[reader.state - first_state], logits_.width()},
                                 rows[reader.row].reduction, helpers);
  };
  if (readers.size() > 1 && readers.size() * kThreadsToShareARow > context_.pool.size()) {
    context_.pool.run(readers.size(),
                      [&](std::size_t i, std::size_t thread) { reduce_row(i, thread, nullptr); });
    return;
  }
  const FloatMode mode;  // As in a task.
  for (std::size_t i = 0; i < readers.size(); ++i) reduce_row(i, 0, &context_.pool);
}

}  // namespace kvfork::cpu
