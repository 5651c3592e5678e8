#pragma once

#include <cstddef>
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
  // One of the rows, and which of the distinct states it reads.
  struct Reader {
    const float* hidden = nullptr;
    std::size_t row = 0;
    std::size_t state = 0;
  };

  void find_distinct(std::span<const HeadRow> rows, const Pages& pages, const Rows* batch_hidden,
                     std::size_t width);
  // The logits of the states from `first_state` on have just been made.
  void reduce(std::span<const Reader> readers, std::size_t first_state,
              std::span<const HeadRow> rows, std::span<Reduced> results);

  Context context_;
  Product* product_;
  std::vector<const float*> distinct_;
  std::vector<Reader> readers_;  // By state.
  Rows logits_;
  std::vector<Reducer> reducers_;  // One a thread.
};

}  // namespace kvfork::cpu
