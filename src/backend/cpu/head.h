#pragma once

#include <span>
#include <vector>

#include "backend/batch.h"
#include "backend/cpu/context.h"
#include "backend/cpu/pages.h"
#include "backend/cpu/product.h"
#include "sampler/reducer.h"

namespace kvfork::cpu {

// Projects hidden states onto the vocabulary and reduces the logits, a group of rows at a time.
class Head {
 public:
  Head(const Context& context, Product& product);

  // `batch_hidden` may be null if no row refers to the batch.
  std::vector<Reduced> run(const PackedMatrix& matrix, std::span<const HeadRow> rows,
                           const Pages& pages, const Rows* batch_hidden);

 private:
  // `rows` are those whose logits have just been made.
  void reduce(std::span<const HeadRow> rows, std::span<Reduced> results);

  Context context_;
  Product* product_;
  Rows hidden_;
  Rows logits_;
  std::vector<Reducer> reducers_;  // One a thread.
};

}  // namespace kvfork::cpu
