#include "formats/folder.h"

#include <dirent.h>

#include <cerrno>
#include <memory>
#include <string_view>

namespace kvfork {

std::vector<std::string> names_in(const std::filesystem::path& folder, std::error_code& error) {
  const auto close = [](DIR* opened) { ::closedir(opened); };
  const std::unique_ptr<DIR, decltype(close)> listing(::opendir(folder.c_str()), close);
  std::vector<std::string> names;
  while (listing) {
    errno = 0;  // Nothing else tells the end from a fault.
    const dirent* entry = ::readdir(listing.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  error.assign(errno, std::generic_category());
  return names;
}

}  // namespace kvfork
