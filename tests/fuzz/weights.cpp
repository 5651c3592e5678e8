// Safetensors files, and the index of a checkpoint's shards.
#include <cstddef>
#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "harness.h"
#include "support/safetensors_writer.h"
#include "tensor/row_reader.h"

namespace kvfork::fuzz {
namespace {

using testing::SafetensorsWriter;
using testing::write_file;

constexpr char kFile = 'F';
constexpr char kLooseFile = 'L';
constexpr char kIndex = 'I';

// Once a checkpoint has opened, only a dtype or a value may keep a tensor from being read.
void read_tensors(const Checkpoint& checkpoint) {
  std::size_t bytes = 0;
  for (const std::string& name : checkpoint.names()) {
    require(checkpoint.equal(name, name), "a tensor equals itself");
    std::shared_ptr<const TensorSource> tensor;
    if (!returns<ModelError>([&] { tensor = checkpoint.tensor(name); })) continue;
    bytes += tensor->rows() * tensor->row_bytes();
    try {
      read_floats(*tensor);
    } catch (const ModelError& error) {
      require(std::string_view(error.what()).starts_with("The tensor"), "the data is all there");
    }
  }
  require(checkpoint.bytes_read() == bytes, "every byte that is read is counted");
}

template <typename Open>
bool accepts_checkpoint(const Open& open) {
  std::optional<Checkpoint> checkpoint;
  if (!returns<ModelError>([&] { checkpoint = open(); })) return false;
  read_tensors(*checkpoint);
  return true;
}

bool accepts_file(std::string_view bytes) {
  static const auto path = scratch("weights.safetensors");
  write_file(path, bytes);
  if (!accepts_checkpoint([] { return Checkpoint::open_file(path); })) return false;

  const auto header = SafetensorsHeader::parse(read_header_bytes(File::open(path)));
  const auto again = SafetensorsHeader::parse(header.encode());
  require(again.tensors == header.tensors && again.metadata == header.metadata,
          "a header is written as it was read");
  return true;
}

std::filesystem::path write_shards() {
  const auto folder = scratch("shards");
  std::filesystem::create_directories(folder / "d");
  SafetensorsWriter().add("a", {2}, {1, 2}).add("b", {1, 1}, {3}).write(folder / "1");
  SafetensorsWriter().add("c", {2}, {4, 5}, Element::kBFloat16).write(folder / "2");
  SafetensorsWriter().add("a", {}, {6}).write(folder / "d/3");
  write_file(folder / "4", "not a shard");
  return folder;
}

bool accepts_index(std::string_view json) {
  static const auto folder = write_shards();
  write_file(folder / "model.safetensors.index.json", json);
  return accepts_checkpoint([] { return Checkpoint::open_folder(folder); });
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> all = {
      kIndex + std::string(R"({"metadata":{"total_size":16},"weight_map":{"a":"1","b":"1"}})"),
      kIndex + std::string(R"({"weight_map":{"a":"d/3","c":"./2"},"x":[NaN,null,true,-1.5e3]})")};
  for (const std::string& file :
       {SafetensorsWriter().add("w", {2, 3}, {1, 2, 3, 4, 5, 6}).add("s", {}, {7}).bytes(),
        SafetensorsWriter()
            .add("b", {2}, {1, 2}, Element::kBFloat16)
            .add_bytes("h", "F16", {1, 2}, "half")
            .add_bytes("mask", "BOOL", {3}, "011")
            .bytes(),
        SafetensorsWriter()
            .add_bytes("e_blocks", "U8", {1, 1, 16}, "sixteen bytes...")
            .add_bytes("e_scales", "U8", {1, 1}, "x")
            .bytes(),
        testing::read_file(KVFORK_TEST_DATA "/prefix-format-1.kvf")}) {
    all.push_back(kFile + file);
    all.push_back(kLooseFile + loosen(file));
  }
  return all;
}

bool accepts(char kind, std::string_view bytes) {
  if (kind == kIndex) return accepts_index(bytes);
  if (kind != kLooseFile) return accepts_file(bytes);
  const std::optional<std::string> file = tighten(bytes);
  return file && accepts_file(*file);
}

}  // namespace kvfork::fuzz
