#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "base/profile.h"
#include "kvfork/model.h"
#include "model/transformer.h"
#include "store/prefix_file.h"

namespace kvfork {

// A model's weights on their device, with room for its cache.
struct LoadedModel {
  LoadedModel(const std::filesystem::path& path, const ModelOptions& options,
              const Watcher& watcher);

  Profile profile;
  std::unique_ptr<Backend> backend;
  Transformer transformer;

  ModelInfo info;
  Provenance provenance;
  std::size_t page_bytes = 0;
  std::size_t page_count = 0;
  std::size_t snapshot_pages = 0;  // That one of a hybrid's takes.
  std::vector<std::string> warnings;
};

}  // namespace kvfork
