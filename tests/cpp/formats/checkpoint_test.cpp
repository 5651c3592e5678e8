#include "formats/checkpoint.h"

#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "refusal.h"
#include "support/safetensors_writer.h"

namespace kvfork::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<float> floats_of(const TensorSource& tensor) {
  std::vector<float> values(tensor.rows() * tensor.columns());
  std::vector<float> stored(values.size());
  tensor.read_rows(0, tensor.rows(), stored.data());
  convert(stored.data(), tensor.element(), values.data(), Element::kFloat32, values.size());
  return values;
}

std::uint64_t digest_of(const Checkpoint& checkpoint) {
  for (const std::string& name : checkpoint.names()) floats_of(*checkpoint.tensor(name));
  return checkpoint.digest();
}

class CheckpointFiles : public ::testing::Test {
 protected:
  Checkpoint open(std::string_view bytes) const {
    write_file(folder / "model.safetensors", bytes);
    return Checkpoint::open_folder(folder.path());
  }
  std::string refusal() const {
    return model_refusal([&] { Checkpoint::open_folder(folder.path()); });
  }
  std::string refusal(std::string_view bytes) const {
    return model_refusal([&] { open(bytes); });
  }
  void write_shards(const std::string& weight_map) const {
    SafetensorsWriter().add("a", {2}, {1, 2}).write(folder / "one.safetensors");
    SafetensorsWriter().add("b", {1}, {3}).write(folder / "two.safetensors");
    write_file(folder / "model.safetensors.index.json", R"({"weight_map": {)" + weight_map + "}}");
  }

  TempFolder folder;
};

TEST_F(CheckpointFiles, ReadsEachFloatTypeAtAnyAlignment) {
  const Checkpoint checkpoint = open(SafetensorsWriter()
                                         .add_bytes("odd", "BOOL", {1}, "\x01")
                                         .add("single", {2, 2}, {1, 2, 3, 4})
                                         .add("brain", {2}, {0.5, -2}, Element::kBFloat16)
                                         .add_bytes("half", "F16", {}, "\x01\x3C")
                                         .add("empty", {0, 3}, {})
                                         .bytes());
  EXPECT_THAT(checkpoint.names(), ElementsAre("brain", "empty", "half", "odd", "single"));
  EXPECT_THAT(floats_of(*checkpoint.tensor("single")), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(floats_of(*checkpoint.tensor("brain")), ElementsAre(0.5, -2));
  EXPECT_THAT(floats_of(*checkpoint.tensor("half")), ElementsAre(1 + 0x1p-10F));
  EXPECT_THAT(model_refusal([&] { checkpoint.tensor("odd"); }), HasSubstr("BOOL"));
  EXPECT_THAT(model_refusal([&] { checkpoint.tensor("gone"); }), HasSubstr("no tensor \"gone\""));
  EXPECT_THROW(checkpoint.tensor("single")->read_rows(1, 2, nullptr), ModelError);
}

TEST_F(CheckpointFiles, ReadsAHeaderThatIsNotPadded) {
  const Checkpoint checkpoint =
      open(safetensors_with_header(R"({"w":{"dtype":"F16","shape":[1],"data_offsets":[0,2]}})") +
           "\x01\x40");
  EXPECT_THAT(floats_of(*checkpoint.tensor("w")), ElementsAre(2 + 0x1p-9F));
}

TEST_F(CheckpointFiles, EveryCutAndATailAreRefused) {
  const std::string whole = SafetensorsWriter().add("w", {2, 2}, {1, 2, 3, 4}).bytes();
  for (std::size_t size = 1; size < whole.size(); ++size) {
    EXPECT_THAT(refusal(whole.substr(0, size)),
                AllOf(HasSubstr("model.safetensors"), HasSubstr("cut short")))
        << size;
  }
  EXPECT_THAT(refusal(whole + "x"), HasSubstr("past its last tensor"));
}

TEST_F(CheckpointFiles, ACutAfterOpeningIsAnErrorNotACrash) {
  const Checkpoint checkpoint = open(SafetensorsWriter().add("w", {2}, {1, 2}).bytes());
  fs::resize_file(folder / "model.safetensors", 10);
  EXPECT_THAT(model_refusal([&] { digest_of(checkpoint); }), HasSubstr("cut short"));
}

TEST_F(CheckpointFiles, InconsistentHeadersAreRefused) {
  const auto tensor = [](const std::string& name, const std::string& shape, const std::string& at) {
    return '"' + name + R"(":{"dtype":"F32","shape":[)" + shape + R"(],"data_offsets":[)" + at +
           "]}";
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {tensor("a", "2", "0,8") + "," + tensor("b", "1", "4,8"), "overlaps"},
      {tensor("a", "1", "4,8"), "gap"},
      {tensor("a", "3", "0,8"), "needs 12"},
      {tensor("a", "-2", "0,8"), "-2 in its shape"},
      {tensor("a", "2", "8,0"), "data_offsets"},
      {tensor("a", "1", "0,4") + "," + tensor("a", "1", "4,8"), "twice"},
      {tensor("a", "4611686018427387906", "0,8"), "impossible shape"},  // 8 bytes, modulo 2^64.
      {tensor("a", "1099511627776", "0,4398046511104"), "cut short"},
      {R"("a":{"shape":[2],"data_offsets":[0,8]})", "dtype"},
      {R"("__metadata__":{"n":1})", "not a string"}};
  for (const auto& [members, fault] : cases) {
    EXPECT_THAT(refusal(safetensors_with_header("{" + members + "}", 8)), HasSubstr(fault));
  }
  EXPECT_THAT(refusal(std::string(8, '\x7F') + "{}"), HasSubstr("claims a header of"));
}

TEST_F(CheckpointFiles, OtherFormatsUnderTheNameAreRecognised) {
  EXPECT_THAT(refusal("PK\x03\x04 archive/data.pkl"), HasSubstr("PyTorch"));
  EXPECT_THAT(refusal("GGUF and so on"), HasSubstr("GGUF"));
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1"), HasSubstr("git lfs pull"));
}

TEST_F(CheckpointFiles, FolderWithoutSafetensorsIsGivenTheWayOut) {
  EXPECT_THAT(refusal(), HasSubstr("has no model.safetensors"));
  write_file(folder / "pytorch_model.bin", "PK");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("PyTorch"), HasSubstr("call save_pretrained")));
  EXPECT_THAT(model_refusal([&] { Checkpoint::open_folder(folder / "typo"); }),
              AllOf(HasSubstr("typo"), HasSubstr("No such file")));
}

TEST_F(CheckpointFiles, ShardsReadAsOneFile) {
  write_shards(R"("a": "one.safetensors", "b": "two.safetensors")");
  const Checkpoint sharded = Checkpoint::open_folder(folder.path());
  EXPECT_THAT(floats_of(*sharded.tensor("b")), ElementsAre(3));
  EXPECT_EQ(digest_of(sharded),
            digest_of(open(SafetensorsWriter().add("b", {1}, {3}).add("a", {2}, {1, 2}).bytes())));
}

TEST_F(CheckpointFiles, IndexMustAgreeWithItsShards) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "lists no tensors"},
      {R"("a": "one.safetensors", "b": "three.safetensors")", "missing"},
      {R"("a": "one.safetensors", "b": "one.safetensors")", "does not hold it"},
      {R"("b": "one.safetensors")", "does not put \"a\""},
      {R"("a": "../one.safetensors")", "outside its folder"}};
  for (const auto& [weight_map, fault] : cases) {
    write_shards(weight_map);
    EXPECT_THAT(refusal(), HasSubstr(fault));
  }
}

TEST_F(CheckpointFiles, DigestSeesEveryValueNameAndPlace) {
  const auto digest = [&](const char* name, std::vector<std::size_t> shape,
                          const std::vector<float>& values) {
    return digest_of(open(SafetensorsWriter().add(name, std::move(shape), values).bytes()));
  };
  const std::uint64_t original = digest("w", {2, 2}, {1, 2, 3, 4});
  EXPECT_EQ(original, 0x30058B92078FA6F4);  // Saved prefixes hold it, so it can never change.
  EXPECT_NE(digest("w", {2, 2}, {1, 2, 3, 4.0000005F}), original);
  EXPECT_NE(digest("w", {2, 2}, {3, 4, 1, 2}), original);
  EXPECT_NE(digest("w", {2, 1, 2}, {1, 2, 3, 4}), original);
  EXPECT_NE(digest("v", {2, 2}, {1, 2, 3, 4}), original);
}

TEST_F(CheckpointFiles, DigestIgnoresHowThreadsShareTheReads) {
  constexpr std::size_t kRows = 600;
  constexpr std::size_t kColumns = 300;
  std::vector<float> values(kRows * kColumns);
  std::iota(values.begin(), values.end(), 0.0F);
  const Checkpoint alone = open(SafetensorsWriter().add("w", {kRows, kColumns}, values).bytes());
  EXPECT_EQ(floats_of(*alone.tensor("w")), values);

  const Checkpoint shared = Checkpoint::open_folder(folder.path());
  std::vector<std::thread> threads;
  for (const std::size_t step : {1, 7, 250}) {
    threads.emplace_back([&, step] {
      std::vector<float> rows(step * kColumns);
      for (std::size_t row = 0; row < kRows; row += step) {
        shared.tensor("w")->read_rows(row, std::min(step, kRows - row), rows.data());
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(shared.digest(), alone.digest());
  EXPECT_EQ(shared.bytes_read(), values.size() * sizeof(float));
}

TEST_F(CheckpointFiles, ComparesTensorsWithoutDigestingThem) {
  std::vector<float> values(100'000, 1);
  SafetensorsWriter writer;
  writer.add("embedding", {values.size()}, values).add("tied", {values.size()}, values);
  values.back() = 2;
  const Checkpoint checkpoint = open(writer.add("untied", {values.size()}, values).bytes());
  EXPECT_TRUE(checkpoint.equal("embedding", "tied"));
  EXPECT_FALSE(checkpoint.equal("embedding", "untied"));
  EXPECT_EQ(checkpoint.bytes_read(), 0);
}

}  // namespace
}  // namespace kvfork::testing
