#include "backend/cuda/head.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <variant>

#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/questions.h"

namespace kvfork::cuda {
namespace {

// Fewer rows than this would read the head's weights for too little.
constexpr std::size_t kLeastGroupRows = 16;

void take_answer(const Answer& answer, const Reduction& reduction, Reduced& result) {
  result.status = answer.status;
  if (answer.status == Reduced::Status::kNotFinite) return;
  result.normaliser = answer.normaliser;
  result.greedy = static_cast<Token>(answer.greedy);
  result.log_mass = answer.log_mass;
  result.entropy = answer.entropy;
  result.rank = answer.rank;
  if (reduction.draw && answer.status == Reduced::Status::kOk) {
    result.drawn = {static_cast<Token>(answer.drawn),
                    answer.normaliser.logprob(answer.drawn_logit)};
  }
}

void take_top(std::span<const RankKey> unordered, const Reduction& reduction, Reduced& result) {
  std::vector<RankKey> ranks(unordered.begin(), unordered.end());
  std::ranges::sort(ranks, std::greater());
  for (const RankKey rank : ranks) {
    const auto index = static_cast<Token>(index_of(rank));
    result.top.push_back({reduction.top_among ? (*reduction.top_among)[index] : index,
                          result.normaliser.logprob(score_of(rank))});
  }
}

}  // namespace

void Head::run(const CardMatrix& matrix, std::span<const HeadRow> rows, const Pages& pages,
               FloatRows batch_hidden, std::span<Reduced> results) {
  const std::size_t row_bytes = std::max(matrix.inputs(), matrix.outputs()) * sizeof(float);
  const std::size_t group_rows = std::max(scratch_bytes_ / row_bytes, kLeastGroupRows);
  for (std::size_t first = 0; first < rows.size(); first += group_rows) {
    const auto group = rows.subspan(first, std::min(group_rows, rows.size() - first));
    product_->run(gather(group, matrix.inputs(), pages, batch_hidden), nullptr, matrix, logits_);
    reduce(group, results.subspan(first, group.size()));
  }
}

FloatRows Head::gather(std::span<const HeadRow> rows, std::size_t width, const Pages& pages,
                       FloatRows batch_hidden) {
  std::vector<float> from_host;
  for (const HeadRow& row : rows) {
    if (const float* const* hidden = std::get_if<const float*>(&row.hidden)) {
      from_host.insert(from_host.end(), *hidden, *hidden + width);
    }
  }
  const float* sent = stream_->upload(from_host);

  std::vector<const void*> sources;
  for (const HeadRow& row : rows) {
    if (const auto* cached = std::get_if<HeadRow::Cached>(&row.hidden)) {
      sources.push_back(pages.hidden(cached->page, cached->slot));
    } else if (const auto* in_batch = std::get_if<HeadRow::InBatch>(&row.hidden)) {
      sources.push_back(batch_hidden[in_batch->row]);
    } else {
      sources.push_back(std::exchange(sent, sent + width));
    }
  }
  const FloatRows hidden = hidden_.reshape(*stream_, rows.size(), width);
  queue(GatherRows{stream_->upload(sources), hidden}, stream_->queue());
  return hidden;
}

void Head::reduce(std::span<const HeadRow> rows, std::span<Reduced> results) {
  const FloatRows logits = logits_.view();
  Questions asked(logits.width);
  for (const HeadRow& row : rows) asked.add(row.reduction);
  const std::vector<Question>& questions = asked.questions;
  const bool changes_scores =
      std::ranges::any_of(questions, &DrawSettings::changes_scores, &Question::draw);

  const Reduce arguments = {
      .logits = logits,
      .scores = scores_.reshape(*stream_, changes_scores ? logits.rows : 0, logits.width),
      .questions = stream_->upload(questions),
      .words = stream_->upload(asked.words),
      .edits = stream_->upload(asked.edits),
      .answers = stream_->borrow<Answer>(rows.size()),
      .chosen_logits = stream_->borrow<float>(asked.chosen_logits),
      .top_ranks = stream_->borrow<RankKey>(asked.top_ranks)};
  queue_summaries(arguments, stream_->queue());
  if (std::ranges::any_of(questions, &Question::needs_draw)) {
    queue_draws(arguments, stream_->queue());
  }

  stream_->download(arguments.answers, rows.size(), [=](std::span<const Answer> answers) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      take_answer(answers[i], rows[i].reduction, results[i]);
    }
  });
  // Calls take(i, what arrived) for each row that has lists: one that is not finite has none.
  const auto download_lists = [&](const auto* lists, std::size_t count, const auto& take) {
    stream_->download(lists, count, [=](auto arrived) {
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (results[i].status != Reduced::Status::kNotFinite) take(i, arrived);
      }
    });
  };
  download_lists(arguments.chosen_logits, asked.chosen_logits, [=](std::size_t i, auto all) {
    const auto own = all.subspan(questions[i].first_chosen_logit, questions[i].chosen.count);
    results[i].chosen_logits.assign(own.begin(), own.end());
  });
  download_lists(arguments.top_ranks, asked.top_ranks, [=](std::size_t i, auto all) {
    take_top(all.subspan(questions[i].top.first, questions[i].top.count), rows[i].reduction,
             results[i]);
  });
  if (std::ranges::any_of(rows, [](const HeadRow& r) { return !r.reduction.all_logits.empty(); })) {
    stream_->download_rows(logits.data, logits.rows, logits.width, [=](std::size_t i, auto row) {
      const std::span<float> out = rows[i].reduction.all_logits;
      if (out.empty() || results[i].status == Reduced::Status::kNotFinite) return;
      std::ranges::copy(row, out.begin());
    });
  }
}

}  // namespace kvfork::cuda
