// Past a few dozen files, a store goes by its index and its change log rather than by scans.
#include <gmock/gmock.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <random>
#include <thread>

#include "kvfork/store.h"
#include "prefixes.h"

namespace kvfork::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::size_t kLength = 20;

// They share their opening, as documents share a chat template's.
PrefixHeader numbered(Token number, std::size_t length = kLength) {
  PrefixHeader header = made_up_prefix(0, length);
  header.tokens[3] = 100 + number;
  return header;
}

class LargeStore : public ::testing::Test {
 protected:
  static void fill(TestStore& test, Token first, Token count) {
    for (Token number = first; number < first + count; ++number) {
      test.shared(numbered(number));
      test.put(numbered(number));
    }
  }

  std::uint64_t bytes_on_disk() const {
    std::uint64_t bytes = 0;
    for (const fs::path& file : files_in(folder.path())) bytes += fs::file_size(file);
    return bytes;
  }

  // How often the folder, or a file in it, is opened.
  std::size_t count_openings(const std::function<void()>& action) const {
    const File watch(::inotify_init1(IN_NONBLOCK));
    // Events that are alike and adjacent would be merged, so the closings go between them.
    EXPECT_GE(::inotify_add_watch(watch.descriptor(), folder.path().c_str(), IN_OPEN | IN_CLOSE),
              0);
    action();
    std::size_t openings = 0;
    alignas(inotify_event) std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = ::read(watch.descriptor(), buffer.data(), buffer.size())) > 0;) {
      for (const char* at = buffer.data(); at < buffer.data() + size;) {
        const auto* event = reinterpret_cast<const inotify_event*>(at);
        if ((event->mask & IN_OPEN) != 0) ++openings;
        at += sizeof(inotify_event) + event->len;
      }
    }
    return openings;
  }

  TempFolder folder;
  fs::path log = folder / ".kvfork-changes";
  std::uint64_t file_bytes = stored_bytes(kLength);
};

TEST_F(LargeStore, ANewPrefixOpensOnlyAFewFilesEvenWhenTwoProcessesEvict) {
  TestStore first(folder.path(), 200 * file_bytes);
  TestStore second(folder.path(), 200 * file_bytes);
  fill(first, 0, 210);
  fill(second, 210, 2);
  fill(first, 212, 2);
  const std::size_t openings = count_openings([&] {
    for (Token number = 300; number < 320; ++number)
      fill(number % 2 == 0 ? first : second, number, 1);
  });
  EXPECT_GT(openings, 20U);
  EXPECT_LT(openings, 20U * 12);
}

TEST_F(LargeStore, OthersFilesAreFoundAtOnceWhateverBecomesOfTheLog) {
  TestStore reader(folder.path());
  TestStore writer(folder.path());
  fill(reader, 0, 80);
  Token number = 100;
  for (const auto& mishap : std::vector<std::function<void()>>{
           [] {}, [&] { fs::remove(log); }, [&] { write_file(log, std::string(500, 'x')); },
           [&] { write_file(log, std::string(100'000, '\n')); }}) {
    ASSERT_EQ(reader.shared(numbered(++number, 30)), 3);
    ASSERT_TRUE(fs::exists(log));
    mishap();
    writer.put(numbered(number));
    EXPECT_EQ(reader.shared(numbered(number, 30)), kLength);
  }
  EXPECT_THAT(reader.warnings, IsEmpty());
}

TEST_F(LargeStore, FilesDeletedByHandAreMissesAndRemovalLeavesNoName) {
  TestStore test(folder.path());
  fill(test, 0, 80);
  fs::remove(test.put(numbered(7)));
  EXPECT_EQ(test.shared(numbered(7, 30)), 3);
  for (const PrefixFileInfo& info : list_store(folder.path())) {
    remove_from_store(folder.path(), info.path.filename());
  }
  EXPECT_THAT(files_in(folder.path()), IsEmpty());
  EXPECT_EQ(test.shared(numbered(8, 30)), 0);
  EXPECT_THAT(files_in(folder.path()), IsEmpty());
  EXPECT_THAT(test.warnings, IsEmpty());
}

TEST_F(LargeStore, TheLimitHoldsForAllWritersAndSparesWhatAnotherHasUsed) {
  const std::uint64_t limit = 100 * file_bytes;
  TestStore first(folder.path(), limit);
  TestStore second(folder.path(), limit);
  TestStore user(folder.path(), limit);
  for (Token number = 0; number < 250; ++number) {
    fill(number % 3 == 0 ? first : second, number, 1);
    ASSERT_EQ(user.shared(numbered(0)), kLength);
    ASSERT_LE(bytes_on_disk(), limit);
  }
  EXPECT_GT(bytes_on_disk(), limit * 8 / 10);
  EXPECT_EQ(user.shared(numbered(1)), 3);
}

TEST_F(LargeStore, ThreadsShareOneIndex) {
  const std::uint64_t limit = 100 * file_bytes;
  TestStore test(folder.path(), limit);
  std::vector<std::thread> threads;
  for (const Token first : {0, 50, 100, 150})
    threads.emplace_back([&, first] { fill(test, first, 50); });
  for (std::thread& thread : threads) thread.join();
  EXPECT_LE(bytes_on_disk(), limit);
  EXPECT_THAT(test.warnings, IsEmpty());
}

TEST_F(LargeStore, ALookupFindsWhatComparingEveryFileFinds) {
  std::mt19937 random(1);
  TestStore test(folder.path());
  std::vector<std::vector<Token>> stored;
  for (int round = 0; round < 150; ++round) {
    PrefixHeader header = made_up_prefix(0, 1 + random() % 16);
    for (Token& token : header.tokens) token = static_cast<Token>(random() % 2);
    std::ptrdiff_t longest = 0;
    for (const std::vector<Token>& other : stored) {
      longest = std::max(longest, std::ranges::mismatch(other, header.tokens).in1 - other.begin());
    }
    ASSERT_EQ(test.shared(header), longest);
    test.put(header);
    stored.push_back(header.tokens);
  }
}

TEST_F(LargeStore, TheCatalogueTakesFromTheLimitAndIsNeverEvicted) {
  const fs::path catalogue = folder / "catalogue.sqlite";
  TestStore test(folder.path(), 3 * file_bytes);
  fill(test, 0, 3);
  write_file(catalogue, std::string(2 * file_bytes, 'x'));
  const fs::path used = test.put(numbered(1));
  EXPECT_EQ(files_in(folder.path()), (std::set{catalogue, used}));

  write_file(catalogue, std::string(4 * file_bytes, 'x'));
  EXPECT_EQ(test.put(numbered(5)), "");
  EXPECT_THAT(files_in(folder.path()), ElementsAre(catalogue));
  EXPECT_THAT(test.warnings, ElementsAre(HasSubstr("documents' text")));
}

}  // namespace
}  // namespace kvfork::testing
