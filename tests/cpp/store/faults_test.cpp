// Faults with real processes. The outcome is the old file or the new one, and never litter.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "kvfork/store.h"
#include "prefixes.h"
#include "store/staged_file.h"

namespace kvfork::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AnyOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr int kKilled = 128 + SIGKILL;

// A forked process that ends with status 0 if its expectations held.
class Child {
 public:
  explicit Child(const std::function<void()>& body) {
    std::cout.flush();  // Or the child would print it again.
    id_ = ::fork();
    if (id_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (id_ > 0) return;
    ::alarm(60);  // It must not outlive a parent that crashes.
    EXPECT_NO_THROW(body());
    std::cout.flush();
    ::_exit(::testing::Test::HasFailure() ? 1 : 0);
  }

  // As a shell reports it.
  int wait() const {
    int status = 0;
    if (::waitpid(id_, &status, 0) != id_) return -1;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  int kill() const {
    ::kill(id_, SIGKILL);
    return wait();
  }

 private:
  pid_t id_ = 0;
};

void die() { std::raise(SIGKILL); }

// Writes past `bytes` fail, as on a full disk. Returns the former limit.
rlim_t limit_file_size(rlim_t bytes) {
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  const rlim_t former = std::exchange(limit.rlim_cur, bytes);
  EXPECT_EQ(::setrlimit(RLIMIT_FSIZE, &limit), 0);
  return former;
}

class StoreFaults : public ::testing::Test {
 protected:
  TempFolder folder;
  fs::path path = folder / "doc.kvf";
  PrefixHeader old_prefix = made_up_prefix(0, 50);
  PrefixHeader new_prefix = made_up_prefix(100, 200);
};

TEST_F(StoreFaults, AWriterKilledAtAnyBlockLeavesTheOldFile) {
  save_made_up(path, old_prefix);
  const std::string old_bytes = read_file(path);
  for (std::size_t fatal = 0; fatal < new_prefix.tokens.size(); fatal += kFileBlockTokens) {
    const StateReader states = [&](std::size_t first, std::size_t, TokenStates&) {
      if (first == fatal) die();
    };
    EXPECT_EQ(Child([&] { write_prefix_file(path, new_prefix, states); }).wait(), kKilled);
    EXPECT_EQ(Child([&] { TestStore(folder.path()).store.put(new_prefix, states); }).wait(),
              kKilled);
    EXPECT_EQ(read_file(path), old_bytes);
    EXPECT_EQ(TestStore(folder.path()).shared(new_prefix), 0);
    EXPECT_THAT(files_in(folder.path()), ElementsAre(path));
  }
}

TEST_F(StoreFaults, AWriterKilledAtAnyMomentLeavesOneFileOrTheOther) {
  save_made_up(path, old_prefix);
  for (int round = 0; round < 60; ++round) {
    const Child writer([&] {
      TestStore test(folder.path(), 3000);
      for (Token start = 0;; ++start) {
        save_made_up(path, start % 2 == 0 ? new_prefix : old_prefix);
        test.put(made_up_prefix(start, 50));
      }
    });
    std::this_thread::sleep_for(std::chrono::microseconds(round * 250));
    ASSERT_EQ(writer.kill(), kKilled);

    const PrefixFile file(path);
    EXPECT_THAT(file.header().tokens, AnyOf(old_prefix.tokens, new_prefix.tokens));
    const TestStore next(folder.path());
    for (const fs::path& left : files_in(folder.path())) {
      EXPECT_EQ(left.extension(), ".kvf");
      EXPECT_TRUE(has_right_states(PrefixFile(left)));
    }
  }
}

TEST_F(StoreFaults, PartialFilesGoWhenTheirWriterIsDeadAndNotBefore) {
  const auto stage_and_die = [&] {
    save_made_up(path, old_prefix);
    fs::remove(path);
    const StagedFile staged(path, StagedFile::Naming::kAtOnce);
    die();
  };
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(Child(stage_and_die).wait(), kKilled);
    EXPECT_THAT(files_in(folder.path()), SizeIs(1));
  }
  {
    const StagedFile abandoned(path, StagedFile::Naming::kAtOnce);
    StagedFile live(path, StagedFile::Naming::kAtOnce);
    EXPECT_EQ(Child([&] { const TestStore other(folder.path()); }).wait(), 0);
    EXPECT_THAT(files_in(folder.path()), SizeIs(2));
    live.publish();
  }
  EXPECT_THAT(files_in(folder.path()), ElementsAre(path));
}

TEST_F(StoreFaults, AFullDiskCostsOneWarningAndNoFile) {
  save_made_up(path, old_prefix);
  const std::string old_bytes = read_file(path);
  const fs::path stored = TestStore(folder.path()).put(old_prefix);
  const std::uint64_t needed = stored_bytes(new_prefix.tokens.size());
  const Child writer([&] {
    TestStore test(folder.path(), needed);
    for (rlim_t room = 0; room < needed - 100; room += 333) {
      const rlim_t former = limit_file_size(room);
      const Fault fault([&] { save_made_up(path, new_prefix); });
      const fs::path kept = test.put(new_prefix);
      limit_file_size(former);  // The test's own output may go to a file.
      EXPECT_EQ(fault.kind, PrefixError::Kind::kIo);
      EXPECT_EQ(kept, "");
    }
    EXPECT_THAT(test.warnings, ElementsAre(HasSubstr("Cannot write to the store")));
  });
  EXPECT_EQ(writer.wait(), 0);
  EXPECT_EQ(read_file(path), old_bytes);
  EXPECT_EQ(files_in(folder.path()), (std::set{path, stored}));
}

TEST_F(StoreFaults, AReadOnlyFolderStillServesAndWarnsOncePerFault) {
  const PrefixHeader cut_prefix = made_up_prefix(500, 50);
  TestStore owner(folder.path());
  fs::resize_file(owner.put(cut_prefix), 1000);
  owner.put(old_prefix);
  for (const fs::path& file : files_in(folder.path())) fs::permissions(file, fs::perms(0444));
  fs::permissions(folder.path(), fs::perms(0555));
  const Child user([&] {
    constexpr uid_t kNobody = 65534;  // Root may write anywhere.
    ASSERT_TRUE(::geteuid() != 0 || ::setuid(kNobody) == 0);
    TestStore test(folder.path());
    for (Token start = 100; start < 103; ++start) {
      EXPECT_EQ(test.shared(old_prefix), 50);
      EXPECT_EQ(test.put(made_up_prefix(start, 5)), "");
      EXPECT_EQ(test.shared(cut_prefix), 0);
      EXPECT_EQ(test.put(cut_prefix), "");
    }
    EXPECT_THAT(test.warnings, ElementsAre(HasSubstr("Permission denied"), HasSubstr("damaged")));
    EXPECT_EQ(Fault([&] { save_made_up(path, old_prefix); }).kind, PrefixError::Kind::kIo);
  });
  EXPECT_EQ(user.wait(), 0);
  fs::permissions(folder.path(), fs::perms(0700));
}

TEST_F(StoreFaults, TwoWritersOfOneDocumentLeaveOneWholeFile) {
  const auto write = [&] {
    TestStore test(folder.path());
    EXPECT_NE(test.put(new_prefix), "");
    EXPECT_THAT(test.warnings, IsEmpty());
  };
  // The other writer starts and ends while this one is half way.
  TestStore test(folder.path());
  const auto kept =
      test.store.put(new_prefix, [&](std::size_t first, std::size_t count, TokenStates& out) {
        if (first == 3 * kFileBlockTokens) {
          EXPECT_EQ(Child(write).wait(), 0);
        }
        made_up_states(new_prefix)(first, count, out);
      });
  ASSERT_TRUE(kept);
  EXPECT_TRUE(has_right_states(PrefixFile(*kept)));
  EXPECT_THAT(files_in(folder.path()), ElementsAre(*kept));
  EXPECT_THAT(test.warnings, IsEmpty());
}

TEST_F(StoreFaults, AReaderKeepsItsFileThroughAnEviction) {
  const std::uint64_t limit = stored_bytes(200);
  TestStore test(folder.path(), limit);
  const fs::path stored = test.put(old_prefix);
  const auto match = test.store.find(old_prefix.tokens);
  EXPECT_EQ(Child([&] { test.put(new_prefix); }).wait(), 0);
  EXPECT_FALSE(fs::exists(stored));
  EXPECT_TRUE(has_right_states(*match->file));
}

TEST_F(StoreFaults, ProcessesThatEvictEachOtherNeverSeeAFault) {
  const std::uint64_t limit = 3 * stored_bytes(50);
  std::vector<Child> users;
  for (const int stride : {1, 2, 3, 4}) {
    users.emplace_back([&] {
      TestStore test(folder.path(), limit);
      for (int round = 0; round < 100; ++round) {
        const PrefixHeader header = made_up_prefix(round * stride % 5, 50);
        if (const auto match = test.store.find(header.tokens)) {
          EXPECT_EQ(match->file->header().tokens, header.tokens);
          EXPECT_TRUE(has_right_states(*match->file));
        } else {
          EXPECT_NE(test.put(header), "");
        }
        for (const PrefixFileInfo& info : list_store(folder.path())) EXPECT_EQ(info.problem, "");
      }
      EXPECT_THAT(test.warnings, IsEmpty());
    });
  }
  for (const Child& user : users) EXPECT_EQ(user.wait(), 0);
  EXPECT_LE(files_in(folder.path()).size(), 3);
}

}  // namespace
}  // namespace kvfork::testing
