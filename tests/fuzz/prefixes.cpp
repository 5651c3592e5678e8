// Prefix files. Loose ones get their checksums from here, so that mutations reach what lies behind.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "base/hash.h"
#include "formats/errors.h"
#include "formats/safetensors.h"
#include "harness.h"
#include "kvfork/store.h"
#include "store/prefix_layout.h"
#include "store/prefixes.h"
#include "store/store_folder.h"

namespace kvfork::fuzz {
namespace {

constexpr char kFile = 'F';
constexpr char kLooseFile = 'L';

// Follows docs/prefix-files.md, not the reader. A file that lacks a part comes back as it was.
std::string with_checksums(std::string file) try {
  constexpr std::size_t kDigitsAt = 76;
  constexpr std::size_t kDigits = 16;
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const std::string_view header = std::string_view(file).substr(0, sizeof length + length);
  const SafetensorsHeader container = SafetensorsHeader::parse(header);
  if (header.size() + container.data_bytes() != file.size()) return file;
  std::map<std::string, std::string_view> parts;
  for (const TensorEntry& tensor : container.tensors) {
    parts[tensor.name] = std::string_view(file).substr(header.size() + tensor.offset, tensor.bytes);
  }
  const std::size_t tokens = parts["token_ids"].size() / sizeof(Token);
  if (tokens == 0 || header.size() < kDigitsAt + kDigits) return file;

  const std::string_view sums = parts["checksums"];
  for (std::size_t block = 0; block < sums.size() / 8 && block * 32 < tokens; ++block) {
    std::uint64_t sum = block;
    for (const char* name : {"hidden", "keys", "values"}) {
      const std::size_t block_bytes = parts[name].size() / tokens * 32;
      sum = hash64(parts[name].substr(block * block_bytes, block_bytes), sum);
    }
    std::memcpy(&file[sums.data() - file.data() + block * sizeof sum], &sum, sizeof sum);
  }
  std::fill_n(&file[kDigitsAt], kDigits, '0');
  std::uint64_t sum = hash64(header);
  for (const char* name : {"checksums", "token_ids"}) sum = hash64(parts[name], sum);
  if (!parts["snapshot_index"].empty()) sum = hash64(parts["snapshot_index"], sum);
  sum = hash64(parts["annotation"], sum);
  std::ranges::copy(to_hex(sum), &file[kDigitsAt]);
  return file;
} catch (const FormatError&) {
  return file;
}

void check_reads_agree(const PrefixFile& file) {
  const std::vector<Token>& tokens = file.header().tokens;
  TokenStates all;
  TokenStates rest;
  file.read(0, tokens.size(), all);
  file.read(1, tokens.size() - 1, rest);
  require(std::equal(rest.keys.rbegin(), rest.keys.rend(), all.keys.rbegin()) &&
              std::equal(rest.values.rbegin(), rest.values.rend(), all.values.rbegin()) &&
              std::equal(rest.hidden.rbegin(), rest.hidden.rend(), all.hidden.rbegin()),
          "a read gives the same states wherever it starts");
  require(peek_tokens(File::open(file.path()), tokens.size()) == tokens,
          "a store's lookup sees the file's tokens");
}

bool accepts_file(const std::string& bytes) {
  static const auto path = scratch("prefix.kvf");
  testing::write_file(path, bytes);
  if (!returns<PrefixError>([] { verify_prefix_file(path, {}); })) return false;

  require(with_checksums(bytes) == bytes, "only a file with true checksums is accepted");
  const PrefixFile file(path);
  check_reads_agree(file);
  require(inspect_prefix_file(path).tokens == file.header().tokens, "a listing has the tokens");
  if (const auto name = StoreName::parse(file.stored_as())) {
    require(name->text == file.stored_as(), "a store's name is spelt in one way");
  }
  return true;
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> files = {testing::read_file(KVFORK_TEST_DATA "/prefix-format-1.kvf"),
                                    testing::read_file(KVFORK_TEST_DATA "/prefix-format-2.kvf")};
  for (const std::size_t length : {1, 32, 65}) {
    PrefixHeader header = testing::made_up_prefix(0, length);
    header.provenance.shape = {1, 1, 1, 1, length == 1 ? Element::kFloat32 : Element::kBFloat16};
    header.provenance.products = length == 32 ? "int8" : "";
    testing::TestStore store(scratch("store"), 1'000'000, header.provenance);
    files.push_back(testing::read_file(store.put(header)));
  }
  std::vector<std::string> all;
  for (const std::string& file : files) {
    all.push_back(kFile + file);
    all.push_back(kLooseFile + loosen(file));
  }
  return all;
}

bool accepts(char kind, std::string_view bytes) {
  if (kind != kLooseFile) return accepts_file(std::string(bytes));
  const std::optional<std::string> file = tighten(bytes);
  return file && accepts_file(with_checksums(*file));
}

}  // namespace kvfork::fuzz
