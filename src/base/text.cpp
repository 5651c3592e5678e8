#include "base/text.h"

#include <array>
#include <iomanip>

namespace kvfork {

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1000) return concat(bytes, " bytes");
  constexpr std::array kUnits{"kB", "MB", "GB", "TB"};
  double amount = static_cast<double>(bytes) / 1000;
  std::size_t unit = 0;
  for (; amount >= 1000 && unit + 1 < kUnits.size(); ++unit) amount /= 1000;
  return concat(std::fixed, std::setprecision(1), amount, ' ', kUnits[unit]);
}

std::string format_shape(std::span<const std::size_t> shape) {
  std::string text = "[";
  for (std::size_t i = 0; i < shape.size(); ++i) text += concat(i == 0 ? "" : ", ", shape[i]);
  return text + "]";
}

}  // namespace kvfork
