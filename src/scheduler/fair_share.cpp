#include "scheduler/fair_share.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>

namespace kvfork {

std::vector<Sequence*> choose_preempted(std::vector<Holding> held, Holding wanted, double lacking) {
  std::map<std::size_t, double> of_partition;
  std::map<std::uint64_t, double> of_call;
  const auto count = [&](const Sequence& sequence, double amount) {
    of_partition[sequence.lease.partition()] += amount;
    of_call[sequence.call] += amount;
  };
  for (const Holding& each : held) count(*each.sequence, each.amount);
  const Sequence& taker = *wanted.sequence;
  count(taker, wanted.amount);

  const auto is_foreign = [&](const Holding& each) {
    return each.sequence->lease.partition() != taker.lease.partition();
  };
  const auto rank = [&](const Holding& each) {
    return std::tuple(is_foreign(each), of_partition[each.sequence->lease.partition()],
                      of_call[each.sequence->call]);
  };
  const auto can_spare = [&](const Holding& each) {
    if (!is_foreign(each)) return of_call[each.sequence->call] - each.amount >= of_call[taker.call];
    return of_partition[each.sequence->lease.partition()] - each.amount >=
           of_partition[taker.lease.partition()];
  };

  std::vector<Sequence*> chosen;
  while (lacking > 0) {
    auto best = held.end();
    for (auto each = held.begin(); each != held.end(); ++each) {
      if (can_spare(*each) && (best == held.end() || rank(*each) >= rank(*best))) best = each;
    }
    if (best == held.end()) return {};
    chosen.push_back(best->sequence);
    count(*best->sequence, -best->amount);
    lacking -= best->amount;
    held.erase(best);
  }
  return chosen;
}

}  // namespace kvfork
