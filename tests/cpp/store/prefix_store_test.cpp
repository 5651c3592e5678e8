#include "store/prefix_store.h"

#include <gmock/gmock.h>

#include "kvfork/store.h"
#include "prefixes.h"

namespace kvfork::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

class Store : public ::testing::Test {
 protected:
  std::vector<fs::path> listed() const {
    std::vector<fs::path> paths;
    for (const PrefixFileInfo& info : list_store(folder)) paths.push_back(info.path);
    return paths;
  }

  TempFolder root;
  fs::path folder = root / "cache/store";
  PrefixHeader first = made_up_prefix(100, 40);
  PrefixHeader second = made_up_prefix(200, 40);
  PrefixHeader third = made_up_prefix(300, 40);
};

TEST_F(Store, MakesItsPrivateFolderOnlyToWrite) {
  TestStore test(folder / "");
  EXPECT_EQ(test.shared(first), 0);
  EXPECT_THAT(listed(), IsEmpty());
  EXPECT_FALSE(fs::exists(folder));
  EXPECT_EQ(fs::status(test.put(first)).permissions(), fs::perms(0600));
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms(0700));
  EXPECT_THAT(test.warnings, IsEmpty());
}

TEST_F(Store, FindsTheLongestStoredPrefix) {
  const auto edited_at = [](std::size_t position) {
    PrefixHeader header = made_up_prefix(0, 1200);
    header.tokens[position] = 9999;
    return header;
  };
  TestStore writer(folder);
  for (const std::size_t position : {10, 1024, 700}) writer.put(edited_at(position));

  TestStore reader(folder);
  const auto match = reader.store.find(made_up_prefix(0, 1500).tokens);
  ASSERT_TRUE(match);
  EXPECT_EQ(match->length, 1024);
  EXPECT_TRUE(has_right_states(*match->file));
  EXPECT_EQ(reader.shared(edited_at(700)), 1200);
  EXPECT_EQ(reader.shared(made_up_prefix(0, 5)), 5);
  EXPECT_EQ(reader.shared(made_up_prefix(1, 5)), 0);
  EXPECT_FALSE(reader.store.find({}));
}

TEST_F(Store, APrefixOfAnotherFileHasItsOwn) {
  TestStore test(folder);
  const fs::path shorter = test.put(first);
  const fs::path longer = test.put(made_up_prefix(100, 80));
  EXPECT_THAT(listed(), ElementsAre(longer, shorter));
  EXPECT_EQ(test.store.find(first.tokens)->file->path(), shorter);
}

TEST_F(Store, OtherBitsNeverAnswer) {
  TestStore(folder).put(first);
  std::vector<Provenance> others(6, first.provenance);
  others[0].weights ^= 1;
  others[1].settings ^= 1;
  others[2].tokenizer ^= 1;
  others[3].shape.element = Element::kFloat32;
  others[4].family = "amx";
  others[5].numerics += 1;
  for (const Provenance& other : others) {
    TestStore test(folder, 1'000'000, other);
    EXPECT_EQ(test.shared(first), 0);
    EXPECT_EQ(test.put(second), "");
    PrefixHeader own = first;
    own.provenance = other;
    test.put(own);
    EXPECT_THAT(test.warnings, IsEmpty());
  }
  second.reproducible = false;
  EXPECT_EQ(TestStore(folder).put(second), "");
  EXPECT_THAT(listed(), SizeIs(7));
}

TEST_F(Store, StoredTokensAreNotWrittenAgain) {
  TestStore test(folder);
  first.annotation = "first";
  const fs::path path = test.put(first);
  first.annotation = "second";
  EXPECT_EQ(test.store.put(first, [](std::size_t, std::size_t, TokenStates&) { FAIL(); }), path);
  EXPECT_THAT(list_store(folder), ElementsAre(Field(&PrefixFileInfo::annotation, "first")));
}

TEST_F(Store, TheLeastRecentlyUsedGoAtTheCap) {
  TestStore test(folder, 2 * stored_bytes(40));
  const fs::path oldest = test.put(first);
  const fs::path unused = test.put(second);
  EXPECT_THAT(listed(), ElementsAre(unused, oldest));
  EXPECT_EQ(test.shared(first), 40);
  PrefixHeader unrelated = second;
  unrelated.tokens[3] = 0;
  EXPECT_EQ(test.shared(unrelated), 3);
  const fs::path newest = test.put(third);
  EXPECT_THAT(listed(), ElementsAre(newest, oldest));
  EXPECT_THAT(test.warnings, IsEmpty());
}

TEST_F(Store, ALoweredCapAppliesWithoutAWrite) {
  const TempFolder shared;
  const auto newer = TestStore(shared.path()).put(made_up_prefix(0, 10));
  TestStore(shared.path()).put(made_up_prefix(100, 10));
  TestStore(shared.path(), stored_bytes(10)).put(made_up_prefix(0, 10));
  EXPECT_THAT(files_in(shared.path()), ::testing::ElementsAre(newer));
}

TEST_F(Store, AGrowingDocumentEvictsItsOwnPastFirst) {
  TestStore test(folder, stored_bytes(40) + stored_bytes(60));
  const fs::path other = test.put(second);
  test.put(first);
  test.put(made_up_prefix(100, 50));
  const fs::path grown = test.put(made_up_prefix(100, 60));
  EXPECT_THAT(listed(), ElementsAre(grown, other));
}

TEST_F(Store, AFileLargerThanTheCapCostsOneWarningAndNoOtherFile) {
  TestStore test(folder, stored_bytes(40));
  const fs::path kept = test.put(first);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(test.put(made_up_prefix(0, 41)), "");
  EXPECT_THAT(test.warnings, ElementsAre(HasSubstr("limit")));
  EXPECT_THAT(listed(), ElementsAre(kept));
}

TEST_F(Store, NeverDeletesWhatItDidNotWrite) {
  TestStore test(folder, stored_bytes(40));
  const fs::path saved_over = test.put(first);
  std::string lookalike = saved_over.filename();
  lookalike[0] = lookalike[0] == 'a' ? 'b' : 'a';
  fs::copy_file(saved_over, folder / "copy.kvf");
  write_file(folder / lookalike, read_file(saved_over).substr(0, 200));
  save_made_up(saved_over, first);
  save_made_up(folder / "mine.kvf", first);
  write_file(folder / "notes.partial", "notes");
  std::set<fs::path> expected = files_in(folder);
  for (const fs::path& path : expected) {
    EXPECT_THROW(remove_from_store(folder, path.filename()), PrefixError) << path;
  }

  EXPECT_EQ(test.put(first), saved_over);
  test.put(second);
  const fs::path newest = test.put(third);
  expected.insert(newest);
  EXPECT_EQ(files_in(folder), expected);
  EXPECT_THAT(listed(), ElementsAre(newest));
}

TEST_F(Store, ADamagedOrNewerFileIsAMissWithOneWarningAndIsRebuilt) {
  TestStore test(folder);
  const fs::path path = test.put(first);
  const std::string whole = read_file(path);
  std::string newer = whole;
  newer.replace(newer.find(R"("version":"1")"), 13, R"("version":"3")");
  for (const auto& [bytes, fault] :
       {std::pair(whole.substr(0, whole.size() / 2), "damaged"), std::pair(std::string(), "empty"),
        std::pair(newer, "newer")}) {
    write_file(path, bytes);
    test.warnings.clear();
    EXPECT_THAT(list_store(folder), ElementsAre(Field(&PrefixFileInfo::problem, HasSubstr(fault))));
    EXPECT_EQ(test.shared(first), 0);
    EXPECT_EQ(test.put(first), path);
    EXPECT_EQ(read_file(path), whole);
    EXPECT_THAT(test.warnings, ElementsAre(HasSubstr(fault)));
    EXPECT_THAT(files_in(folder), ElementsAre(path));
  }
}

TEST_F(Store, AForeignFileUnderItsNameIsMovedAsideAndRebuilt) {
  TestStore test(folder);
  const fs::path path = test.put(first);
  const std::string of_other_tokens = read_file(TestStore(root / "other").put(second));
  for (const std::string& bytes : {std::string("someone's notes"), of_other_tokens}) {
    write_file(path, bytes);
    test.warnings.clear();
    EXPECT_EQ(test.shared(first), 0);
    EXPECT_EQ(test.put(first), path);
    EXPECT_EQ(test.shared(first), 40);
    EXPECT_THAT(test.warnings, ElementsAre(HasSubstr("moved it to")));
    const auto is_intact = [&](const fs::path& file) { return read_file(file) == bytes; };
    EXPECT_EQ(std::ranges::count_if(files_in(folder), is_intact), 1);
  }
}

TEST_F(Store, ADamagedBestFileGivesWayToTheNextBest) {
  TestStore test(folder);
  test.put(made_up_prefix(100, 20));
  const fs::path best = test.put(first);
  fs::resize_file(best, fs::file_size(best) - 1);
  EXPECT_EQ(test.shared(first), 20);
}

TEST_F(Store, DiscardSparesAFileThatWasRebuiltMeanwhile) {
  TestStore test(folder);
  const fs::path path = test.put(first);
  const auto match = test.store.find(first.tokens);
  for (int i = 0; i < 2; ++i) test.store.discard(*match->file, "A block is bad.");
  EXPECT_THAT(test.warnings, ElementsAre(HasSubstr("A block is bad.")));
  EXPECT_FALSE(fs::exists(path));
  TestStore(folder).put(first);
  test.store.discard(*match->file, "A block is bad.");
  EXPECT_TRUE(fs::exists(path));
}

TEST_F(Store, WhatTheStatesThrowPassesOn) {
  TestStore test(folder);
  const StateReader cancelled = [](std::size_t, std::size_t, TokenStates&) {
    throw PrefixError(PrefixError::Kind::kUnusable, "released");
  };
  EXPECT_THROW(test.store.put(first, cancelled), PrefixError);
  EXPECT_THAT(files_in(folder), IsEmpty());
  EXPECT_THAT(test.warnings, IsEmpty());
}

TEST_F(Store, AFolderThatIsAFileCostsOneWarning) {
  write_file(root / "file", "");
  TestStore test(root / "file");
  for (const PrefixHeader& header : {first, second}) {
    EXPECT_EQ(test.shared(header), 0);
    EXPECT_EQ(test.put(header), "");
  }
  EXPECT_THAT(test.warnings, ElementsAre(HasSubstr("Not a directory")));
  EXPECT_EQ(Fault([&] { list_store(root / "file"); }).kind, PrefixError::Kind::kIo);
}

TEST_F(Store, RemovesAFileByItsName) {
  TestStore test(folder);
  const fs::path kept = test.put(first);
  const std::string name = test.put(second).filename();
  EXPECT_THROW(remove_from_store(root / "cache", "store/" + name), PrefixError);
  EXPECT_TRUE(remove_from_store(folder, name));
  EXPECT_FALSE(remove_from_store(folder, name));
  EXPECT_THAT(files_in(folder), UnorderedElementsAre(kept));
}

}  // namespace
}  // namespace kvfork::testing
