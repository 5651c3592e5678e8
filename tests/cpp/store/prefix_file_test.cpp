#include "store/prefix_file.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <limits>

#include "base/hash.h"
#include "formats/safetensors.h"
#include "kvfork/store.h"
#include "prefixes.h"
#include "support/safetensors_writer.h"

namespace kvfork::testing {
namespace {

namespace fs = std::filesystem;
using Kind = PrefixError::Kind;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class PrefixFiles : public ::testing::Test {
 protected:
  std::string bytes_of(const PrefixHeader& header) const {
    save_made_up(path, header);
    return read_file(path);
  }
  Fault fault_of(std::string_view bytes) const {
    fs::remove(path);  // Some file systems flush a file that is overwritten.
    write_file(path, bytes);
    return Fault([&] { verify_prefix_file(path); });
  }

  TempFolder folder;
  fs::path path = folder / "doc.kvf";
};

TEST_F(PrefixFiles, KeepsAllThatItIsGiven) {
  PrefixHeader header = made_up_prefix(kNoToken, 70);
  header.provenance.model = "org/\"caf\xC3\xA9\"\n";
  header.provenance.shape.element = Element::kFloat32;
  header.reproducible = false;
  header.first_hidden = 9;
  header.annotation = std::string("any\0bytes\xFF", 10);
  save_made_up(path, header);

  const PrefixFile file(path);
  EXPECT_TRUE(file.header().provenance.same_bits(header.provenance));
  EXPECT_FALSE(file.header().reproducible);
  EXPECT_EQ(file.header().first_hidden, 9);
  EXPECT_TRUE(has_right_states(file));

  const PrefixFileInfo info = inspect_prefix_file(path);
  EXPECT_EQ(info.tokens, header.tokens);
  EXPECT_EQ(info.annotation, header.annotation);
  EXPECT_EQ(info.model, header.provenance.model);
  EXPECT_EQ(info.fingerprint, header.provenance.fingerprint());
  EXPECT_EQ(info.dtype, "float32");
  EXPECT_EQ(info.isa, "avx2");
  EXPECT_EQ(info.bytes, fs::file_size(path));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(PrefixFiles, ReadsAnyRangeEvenOnceDeleted) {
  save_made_up(path, made_up_prefix(0, 70));
  const PrefixFile file(path);
  fs::remove(path);
  for (std::size_t first = 0; first <= 70; ++first) {
    for (std::size_t count = 0; first + count <= 70; ++count) {
      ASSERT_TRUE(has_right_states(file, first, count)) << first << " " << count;
    }
  }
  TokenStates states;
  EXPECT_EQ(Fault([&] { file.read(69, 2, states); }).kind, Kind::kUnusable);
}

TEST_F(PrefixFiles, StreamsOneBlockAtATime) {
  const PrefixHeader header = made_up_prefix(0, 70);
  std::vector<std::size_t> counts;
  write_prefix_file(path, header, [&](std::size_t first, std::size_t count, TokenStates& out) {
    counts.push_back(count);
    made_up_states(header)(first, count, out);
  });
  EXPECT_THAT(counts, ElementsAre(32, 32, 6));
  std::vector<std::size_t> done;
  verify_prefix_file(path, [&](Progress progress) { done.push_back(progress.done); });
  EXPECT_THAT(done, ElementsAre(32, 64, 70));
}

TEST_F(PrefixFiles, SizeFollowsTheTokensUsed) {
  PrefixHeader header = made_up_prefix(0, 100);
  header.provenance.shape = {12, 12, 64, 768, Element::kBFloat16};  // GPT-2
  write_prefix_file(path, header, [](std::size_t, std::size_t, TokenStates&) {});
  EXPECT_LT(fs::file_size(path), 100 * header.provenance.shape.token_bytes() + 2000);
}

TEST_F(PrefixFiles, EveryCutIsDamage) {
  const std::string whole = bytes_of(made_up_prefix(0, 35));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    ASSERT_EQ(fault_of(whole.substr(0, size)).kind, Kind::kDamaged) << size;
  }
  EXPECT_THAT(fault_of(whole.substr(0, whole.size() / 2)).message,
              AllOf(HasSubstr("doc.kvf is damaged"), HasSubstr("cut short")));
  EXPECT_EQ(fault_of(whole + " ").kind, Kind::kDamaged);
  EXPECT_EQ(fault_of(std::string(whole.size(), '\0')).kind, Kind::kDamaged);
  EXPECT_FALSE(fault_of(whole).kind);
}

TEST_F(PrefixFiles, EveryFlippedByteIsDamage) {
  PrefixHeader header = made_up_prefix(0, 35);
  header.annotation = "note";
  const std::string whole = bytes_of(header);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    for (const int mask : {0x01, 0xFF}) {
      std::string bytes = whole;
      bytes[i] = static_cast<char>(bytes[i] ^ mask);
      ASSERT_EQ(fault_of(bytes).kind, Kind::kDamaged) << "byte " << i << ", mask " << mask;
    }
  }
}

TEST_F(PrefixFiles, ForeignNewerAndMissingFilesAreToldApart) {
  for (const std::string& bytes : {std::string("hello"), std::string(500, 'x'),
                                   SafetensorsWriter().add("keys", {1}, {1}).bytes()}) {
    EXPECT_EQ(fault_of(bytes).kind, Kind::kForeign);
  }
  fs::remove(path);
  std::string bytes = bytes_of(made_up_prefix(0, 3));
  bytes.replace(bytes.find(R"("version":"1")"), 13, R"("version":"3")");
  EXPECT_EQ(fault_of(bytes).kind, Kind::kNewer);
  EXPECT_THAT(fault_of(bytes).message, AllOf(HasSubstr("version 3"), HasSubstr("Upgrade")));
  EXPECT_EQ(Fault([&] { inspect_prefix_file(folder / "typo"); }).kind, Kind::kIo);
  EXPECT_EQ(Fault([&] { inspect_prefix_file(folder.path()); }).kind, Kind::kIo);
}

TEST_F(PrefixFiles, HugeClaimsAreRefused) {
  save_made_up(path, made_up_prefix(0, 3));
  const SafetensorsHeader real = SafetensorsHeader::parse(read_header_bytes(File::open(path)));
  const auto claim = [&](std::size_t tokens, std::size_t layers, std::size_t annotation,
                         std::size_t head_dim = 2) {
    SafetensorsHeader header{{{"format", "kvfork.prefix"}, {"version", "1"}}, {}};
    for (const auto& pair : real.metadata) {
      if (pair.first != "format" && pair.first != "version") header.metadata.push_back(pair);
    }
    header.append("checksums", "U64", {(tokens + 31) / 32});
    header.append("token_ids", "I32", {tokens});
    header.append("hidden", "F32", {tokens, 3});
    header.append("keys", "BF16", {tokens, layers, 1, head_dim});
    header.append("values", "BF16", {tokens, layers, 1, head_dim});
    header.append("annotation", "U8", {annotation});
    return fault_of(header.encode()).message;
  };
  constexpr std::size_t kHuge = std::size_t{1} << 40;
  EXPECT_THAT(claim(kHuge, 2, 0), HasSubstr("a file holds 1 to"));
  EXPECT_THAT(claim(0, 2, 0), HasSubstr("damaged"));
  EXPECT_THAT(claim(3, kHuge, 0), HasSubstr("layers, and the limit"));
  EXPECT_THAT(claim(3, 2, 0, 1 << 24), HasSubstr("each token"));
  EXPECT_THAT(claim(3, 2, kHuge), HasSubstr("its annotation takes"));
  EXPECT_THAT(claim(16'000'000, 1000, 0, 2000), HasSubstr("where its header describes"));
}

// Another writer's file, with checksums made as the specification says.
TEST_F(PrefixFiles, StatesThatAreNotFiniteAreRefusedDespiteTheirChecksums) {
  std::string bytes = bytes_of(made_up_prefix(0, 1));
  const std::size_t data = bytes.size() - (8 + 4 + 12 + 8 + 8);
  const auto reseal = [&] {
    const auto hash = [&](std::size_t at, std::size_t size, std::uint64_t seed) {
      return hash64(std::string_view(bytes).substr(at, size), seed);
    };
    const std::uint64_t block = hash(data + 32, 8, hash(data + 24, 8, hash(data + 12, 12, 0)));
    std::memcpy(&bytes[data], &block, sizeof block);
    bytes.replace(76, 16, 16, '0');
    bytes.replace(76, 16, to_hex(hash(0, 0, hash(data + 8, 4, hash(data, 8, hash(0, data, 0))))));
  };
  bytes.replace(data + 24, 2, "\x01\x40");
  reseal();
  EXPECT_EQ(fault_of(bytes).message, "");
  bytes.replace(data + 24, 2, "\xC0\x7F");
  reseal();
  EXPECT_THAT(fault_of(bytes).message, HasSubstr("not finite"));
}

TEST_F(PrefixFiles, AFailedSaveLeavesTheOldFileAndNothingElse) {
  const PrefixHeader header = made_up_prefix(0, 70);
  const std::string old = bytes_of(made_up_prefix(5, 3));
  const StateReader cancelled = [](std::size_t first, std::size_t, TokenStates&) {
    if (first > 0) throw InputError("cancelled");
  };
  const StateReader infinite = [](std::size_t, std::size_t, TokenStates& out) {
    out.hidden.back() = std::numeric_limits<float>::infinity();
  };
  EXPECT_THROW(write_prefix_file(path, header, cancelled), InputError);
  EXPECT_EQ(Fault([&] { write_prefix_file(path, header, infinite); }).kind, Kind::kUnusable);
  EXPECT_EQ(Fault([&] { save_made_up(path, made_up_prefix(-2, 3)); }).kind, Kind::kUnusable);
  EXPECT_EQ(read_file(path), old);
  EXPECT_THAT(files_in(folder.path()), ElementsAre(path));
}

TEST_F(PrefixFiles, SavesThroughALinkAndOverNothingButAFile) {
  const PrefixHeader header = made_up_prefix(0, 3);
  save_made_up(path, made_up_prefix(5, 2));
  fs::create_symlink(path, folder / "link");
  save_made_up(folder / "link", header);
  EXPECT_EQ(inspect_prefix_file(path).tokens, header.tokens);

  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  for (const fs::path& target : {folder.path(), folder / "pipe", folder / "typo/doc.kvf"}) {
    EXPECT_EQ(Fault([&] { save_made_up(target, header); }).kind, Kind::kIo) << target;
  }
}

TEST(Provenance, NamesWhatDiffers) {
  const Provenance ours = made_up_prefix(0, 1).provenance;
  Provenance other = ours;
  other.model = "renamed";
  EXPECT_TRUE(ours.same_bits(other));
  other.isa = "avx512";
  EXPECT_TRUE(ours.same_bits(other));
  other.family = "amx";
  EXPECT_FALSE(ours.same_bits(other));
  EXPECT_THAT(ours.differences(other), IsEmpty());
  other.shape.element = Element::kFloat32;
  EXPECT_THAT(ours.differences(other), ElementsAre("dtype"));
  EXPECT_EQ(ours.fingerprint(), other.fingerprint());
  other.weights = other.settings = other.tokenizer = 9;
  other.shape.layers.pop_back();
  EXPECT_THAT(ours.differences(other),
              ElementsAre("weights", "settings", "tokenizer", "dtype", "shape"));
  EXPECT_NE(ours.fingerprint(), other.fingerprint());
}

}  // namespace
}  // namespace kvfork::testing
