#include "backend/cpu/head.h"

#include <algorithm>
#include <variant>

namespace kvfork::cpu {
namespace {

// Enough rows that the product is bound by arithmetic; few enough that their logits stay small.
constexpr std::size_t kGroupRows = 72;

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

  const Tiling groups(rows.size(), kGroupRows);
  for (std::size_t group = 0; group < groups.tiles; ++group) {
    const std::size_t first = group * groups.tile_rows;
    const Profile::Zone projecting(context_.profile, Profile::Part::kHead);
    hidden_.reshape(groups.height(group), matrix.inputs());
    for (std::size_t row = 0; row < hidden_.rows(); ++row) {
      std::copy_n(locate(rows[first + row], pages, batch_hidden), matrix.inputs(), hidden_[row]);
    }
    product_->run(hidden_, nullptr, matrix, logits_);

    const Profile::Zone reducing(context_.profile, Profile::Part::kSampling);
    context_.pool.run(logits_.rows(), [&](std::size_t row, std::size_t thread) {
      const std::span<float> logits(logits_[row], logits_.width());
      if (const float shared = matrix.shared_logit(hidden_[row]); shared != 0) {
        for (float& logit : logits) logit += shared;
      }
      results[first + row] = reducers_[thread].reduce(logits, rows[first + row].reduction);
    });
  }
  return results;
}

}  // namespace kvfork::cpu
