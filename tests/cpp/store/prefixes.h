// Made-up prefixes whose states follow from their tokens, so that any read can be judged.
#pragma once

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kvfork/error.h"
#include "store/prefix_file.h"
#include "store/prefix_store.h"
#include "support/temp_folder.h"

namespace kvfork::testing {

// The tokens `start`, `start` + 1, and so on.
inline PrefixHeader made_up_prefix(Token start, std::size_t length) {
  PrefixHeader header;
  header.provenance = {.model = "tiny",
                       .shape = {2, 1, 2, 3, Element::kBFloat16},
                       .weights = 0xFEDCBA9876543210,
                       .settings = 2,
                       .tokenizer = 3,
                       .isa = "avx2",
                       .family = "avx2",
                       .numerics = 1};
  header.tokens.resize(length);
  std::iota(header.tokens.begin(), header.tokens.end(), start);
  return header;
}

// Element i of a token's keys is its id + i, of its values the negative, and of its hidden state
// the half.
inline StateReader made_up_states(const PrefixHeader& header) {
  return [header](std::size_t first, std::size_t count, TokenStates& out) {
    const StateShape& shape = header.provenance.shape;
    const auto fill = [&](void* target, Element element, std::size_t width, float scale) {
      std::vector<float> numbers(count * width);
      for (std::size_t i = 0; i < numbers.size(); ++i) {
        const Token token = header.tokens[first + i / width];
        numbers[i] = scale * (static_cast<float>(token) + static_cast<float>(i % width));
      }
      if (count > 0) convert(numbers.data(), Element::kFloat32, target, element, numbers.size());
    };
    out.resize(shape, count);
    const std::size_t key_width = shape.key_bytes() / size_of(shape.element);
    fill(out.keys.data(), shape.element, key_width, 1);
    fill(out.values.data(), shape.element, key_width, -1);
    fill(out.hidden.data(), Element::kFloat32, shape.hidden_size, 0.5);
  };
}

inline void save_made_up(const std::filesystem::path& file, const PrefixHeader& header) {
  write_prefix_file(file, header, made_up_states(header));
}

inline bool has_right_states(const PrefixFile& file, std::size_t first, std::size_t count) {
  TokenStates found;
  TokenStates expected;
  file.read(first, count, found);
  made_up_states(file.header())(first, count, expected);
  return found.tokens == count && found.keys == expected.keys && found.values == expected.values &&
         found.hidden == expected.hidden;
}

inline bool has_right_states(const PrefixFile& file) {
  return has_right_states(file, 0, file.header().tokens.size());
}

// The kind of the PrefixError that `action` throws, and its message.
struct Fault {
  explicit Fault(const std::function<void()>& action) {
    try {
      action();
    } catch (const PrefixError& error) {
      kind = error.kind();
      message = error.what();
    }
  }

  std::optional<PrefixError::Kind> kind;
  std::string message;
};

inline std::set<std::filesystem::path> files_in(const std::filesystem::path& folder) {
  return {std::filesystem::directory_iterator(folder), {}};
}

// A store of made-up prefixes that keeps its warnings.
struct TestStore {
  explicit TestStore(const std::filesystem::path& folder, std::uint64_t limit = 1'000'000,
                     const Provenance& provenance = made_up_prefix(0, 1).provenance)
      : store(folder, limit, provenance,
              [this](std::string warning) { warnings.push_back(std::move(warning)); }) {}

  // Empty if the prefix was not kept.
  std::filesystem::path put(const PrefixHeader& header) {
    return store.put(header, made_up_states(header)).value_or("");
  }
  std::size_t shared(const PrefixHeader& header) {
    const std::optional<PrefixStore::Match> match = store.find(header.tokens);
    return match ? match->length : 0;
  }

  std::vector<std::string> warnings;
  PrefixStore store;
};

// The size in a store of a made-up prefix.
inline std::uint64_t stored_bytes(std::size_t length) {
  const TempFolder folder;
  return std::filesystem::file_size(TestStore(folder.path()).put(made_up_prefix(0, length)));
}

}  // namespace kvfork::testing
