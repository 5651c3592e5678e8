#include "backend/cpu/head.h"

#include <algorithm>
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
  if (rows.empty()) return results;

  // Enough rows that the product is bound by arithmetic, and that each thread has one to reduce;
  // few enough that their logits stay small.
  const std::size_t half_block = context_.blocking.block_rows / 2;
  const std::size_t group = context_.in_whole_tiles(std::max(half_block, context_.pool.size()));
  for (std::size_t first = 0, count = 0; first < rows.size(); first += count) {
    // What is left over joins the last group, where it needs no pass over the weights of its own.
    count = rows.size() - first < group + group / 2 ? rows.size() - first : group;
    const Profile::Zone projecting(context_.profile, Profile::Part::kHead);
    hidden_.reshape(count, matrix.inputs());
    context_.for_rows(count, matrix.inputs(), [&](std::size_t row, std::size_t end, std::size_t) {
      for (; row < end; ++row) {
        std::copy_n(locate(rows[first + row], pages, batch_hidden), matrix.inputs(), hidden_[row]);
      }
    });
    product_->run(hidden_, nullptr, matrix, logits_);

    reduce(rows.subspan(first, logits_.rows()), std::span(results).subspan(first));
  }
  return results;
}

void Head::reduce(std::span<const HeadRow> rows, std::span<Reduced> results) {
  const Profile::Zone zone(context_.profile, Profile::Part::kSampling);
  const auto reduce_row = [&](std::size_t row, std::size_t thread, ThreadPool* helpers) {
    results[row] =
        reducers_[thread].reduce({logits_[row], logits_.width()}, rows[row].reduction, helpers);
  };
  if (rows.size() > 1 && rows.size() * kThreadsToShareARow > context_.pool.size()) {
    context_.pool.run(rows.size(), [&](std::size_t row, std::size_t thread) {
      reduce_row(row, thread, nullptr);
    });
    return;
  }
  const FloatMode mode;  // As in a task.
  for (std::size_t row = 0; row < rows.size(); ++row) reduce_row(row, 0, &context_.pool);
}

}  // namespace kvfork::cpu
