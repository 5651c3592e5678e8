#pragma once

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

namespace kvfork {

// The names in a folder, in no order, as far as they can be read. It stands in for libstdc++'s
// directory_iterator, in which a failed allocation ends the process.
std::vector<std::string> names_in(const std::filesystem::path& folder, std::error_code& error);

}  // namespace kvfork
