#pragma once

#include <cstddef>
#include <vector>

#include "backend/batch.h"
#include "kernels/layout.h"

namespace kvfork::cpu {

// Orders a batch's rows so that those which read the same pages are neighbours, and cuts them into
// groups. A group goes through each segment of keys together, so it reads them from memory once.
// Made once a step, for every layer.
class AttentionPlan {
 public:
  struct Row {
    std::size_t row = 0;  // In the batch.
    std::size_t position = 0;
    const Chunk* chunk = nullptr;
  };
  struct Group {
    std::size_t first = 0;  // In rows().
    std::size_t count = 0;
    std::size_t least_position = 0;
    std::size_t end_segment = 0;  // Past its furthest row's.

    // Those that any of its rows sees through this window, which is 0 for none.
    std::size_t first_segment(std::size_t window) const {
      const bool sees_all = window == 0 || window > least_position;
      return sees_all ? 0 : (least_position + 1 - window) / kernels::kSegmentTokens;
    }
    std::size_t segments(std::size_t window) const { return end_segment - first_segment(window); }
  };

  void build(const Batch& batch, std::size_t max_group_rows);

  const std::vector<Row>& rows() const { return rows_; }
  // The most work first, so that the threads end together.
  const std::vector<Group>& groups() const { return groups_; }
  // The most that any group has.
  std::size_t segments(std::size_t window) const;

 private:
  void order_rows(const Batch& batch);
  void add_groups(std::size_t first, std::size_t count, std::size_t max_group_rows);

  std::vector<const Chunk*> chunks_;
  std::vector<Row> rows_;
  std::vector<Group> groups_;
};

}  // namespace kvfork::cpu
