#include "base/profile.h"

#include <iomanip>
#include <sstream>
#include <utility>

namespace kvfork {

Profile::Part Profile::enter(Part part) {
  const Clock::time_point now = Clock::now();
  spent_[static_cast<std::size_t>(current_)] += now - std::exchange(since_, now);
  return std::exchange(current_, part);
}

std::string Profile::report() const {
  constexpr std::array<const char*, kParts> kNames = {
      "", "products", "attention", "head", "sampling", "scheduling", "importing", "waiting"};
  double total = 0;
  for (std::size_t part = 1; part < kParts; ++part) total += spent_[part].count();

  std::ostringstream out;
  out << std::fixed << std::setprecision(3) << "kvfork spent " << total << " s in steps:\n";
  for (std::size_t part = 1; part < kParts && total > 0; ++part) {
    const double seconds = spent_[part].count();
    out << "  " << std::left << std::setw(11) << kNames[part] << std::right << std::setw(9)
        << std::setprecision(3) << seconds << " s" << std::setw(7) << std::setprecision(1)
        << 100 * seconds / total << "%\n";
  }
  return out.str();
}

}  // namespace kvfork
