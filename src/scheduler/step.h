#pragma once

#include <cstddef>
#include <list>
#include <optional>

#include "scheduler/scheduler.h"

namespace kvfork {

// One plan in the making.
class Scheduler::Step {
 public:
  Step(Scheduler& scheduler, const StepLimits& limits) : scheduler_(scheduler), whole_(limits) {}

  Plan make();

 private:
  // Whose turn it is, and the part of the step that the turn may take.
  struct Next {
    std::list<Queue>::iterator queue;
    double share = 1;
  };

  void generate();
  void take_turns();
  std::optional<Next> next() const;
  void refuse(Queue& queue);
  void set_limits(const Queue& queue, double share);
  bool has_room() const;

  bool advance(Sequence& sequence, bool is_urgent);
  bool can_join(std::size_t depth);
  std::size_t importable(const Sequence& sequence) const;
  std::size_t affordable_rows(std::size_t position) const;
  void claim(Sequence& sequence, std::size_t wanted, Turn& turn);
  bool preempt_younger(const Sequence& sequence);
  void add_probes(const Sequence& sequence, bool is_urgent, Turn& turn);
  double row_cost(std::size_t position) const;
  double read_cost(const Sequence& sequence) const;
  void charge_rows(const Sequence& sequence, std::size_t position, std::size_t rows);

  // In scan.cpp.
  void scan(Sequence& sequence, bool is_urgent, Turn& turn);
  void advance_state(Sequence& sequence, std::size_t end, Turn& turn);
  Snapshots::Pin room_for_state(const Sequence& sequence);
  std::size_t affordable_end(const Sequence& sequence, std::size_t start) const;

  Scheduler& scheduler_;
  const StepLimits& whole_;
  StepLimits limits_;  // Where the turn at hand must end.
  Plan plan_;
  std::size_t rows_ = 0;
  std::size_t reads_ = 0;
  std::size_t imports_ = 0;
  double generating_work_ = 0;
  std::size_t generating_rows_ = 0;
  Sequence* first_refused_ = nullptr;
};

}  // namespace kvfork
