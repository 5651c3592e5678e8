#include "formats/config.h"

#include <gmock/gmock.h>

#include "refusal.h"
#include "support/temp_folder.h"

namespace kvfork::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Config parse(std::string_view json) { return Config::parse(json, "config.json"); }

TEST(Config, ReadsEveryKindOfValue) {
  const Config config = parse(R"({"layers": 16, "width": 2048.0, "eps": 1e-5, "tied": true,
      "act": "silu", "eos": [1, 2], "bos": 7, "targets": ["q", "v"], "rope": {"factor": 32}})");
  EXPECT_EQ(config.size("layers"), 16);
  EXPECT_EQ(config.size("width"), 2048);
  EXPECT_EQ(config.number("eps"), 1e-5);
  EXPECT_TRUE(config.flag("tied"));
  EXPECT_EQ(config.text("act"), "silu");
  EXPECT_THAT(config.integers("eos"), ElementsAre(1, 2));
  EXPECT_THAT(config.integers("bos"), ElementsAre(7));
  EXPECT_THAT(config.texts("targets"), ElementsAre("q", "v"));
  EXPECT_EQ(config.section("rope")->number("factor"), 32);
}

TEST(Config, NullCountsAsAbsent) {
  const Config config = parse(R"({"inner": null, "b": 1, "a": 2})");
  EXPECT_EQ(config.size("inner", 5), 5);
  EXPECT_FALSE(config.section("inner"));
  EXPECT_FALSE(config.has("inner"));
  EXPECT_THAT(config.keys(), ElementsAre("a", "b"));
  EXPECT_THAT(config.keys_as_written(), ElementsAre("b", "a"));
}

TEST(Config, EmptyValuesAreNotEnabled) {
  const auto is_enabled = [](const std::string& value) {
    return parse(R"({"x": )" + value + "}").is_enabled("x");
  };
  for (const char* off : {"null", "false", "0", "0.0", R"("")", R"("none")", "[]", "{}"}) {
    EXPECT_FALSE(is_enabled(off)) << off;
  }
  for (const char* on : {"true", "0.1", R"("all")", "[0]", R"({"a": 0})"}) {
    EXPECT_TRUE(is_enabled(on)) << on;
  }
}

TEST(Config, ReadsWhatPythonAndEditorsWrite) {
  const Config config = parse(
      "\xEF\xBB\xBF{\"limit\": Infinity, \"none\": null,\r\n\"s\": \"\\\"NaN\", \"n\": 1, \"n\": "
      "2}");
  EXPECT_TRUE(config.has("limit"));
  EXPECT_FALSE(config.has("none"));
  EXPECT_EQ(config.text("s"), "\"NaN");
  EXPECT_EQ(config.size("n"), 2);
  EXPECT_THAT(model_refusal([&] { config.number("limit"); }), HasSubstr("a finite number"));
}

TEST(Config, WrongValueIsNamedWithItsFileAndKey) {
  for (const std::string value : {"0", "-1", "1.5", "2147483648", "true", R"("8")"}) {
    const Config config = parse(R"({"rope": {"n": )" + value + "}}");
    EXPECT_THAT(model_refusal([&] { config.section("rope")->size("n", 1); }),
                AllOf(HasSubstr("config.json"), HasSubstr("rope.n"), HasSubstr("is " + value)));
  }
  EXPECT_THAT(model_refusal([] { parse("{}").text("act"); }), HasSubstr("missing"));
  EXPECT_THAT(model_refusal([] { parse(R"({"e": [1, "2"]})").integers("e"); }), HasSubstr("\"2\""));
}

TEST(Config, BadFilesAreRefusedByName) {
  const TempFolder folder;
  const auto read = [&] { Config::read(folder / "config.json"); };
  EXPECT_THAT(model_refusal(read), HasSubstr("No such file"));
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "empty"},
      {R"({"a": 1)", "cut short"},
      {"{\n\"a\": 1,\n}", "line 3"},
      {"[1]", "a list"},
      {std::string(100'000, '['), "nested"},
      {"\xFF\xFE{", "UTF-16"},
      {"<!DOCTYPE html>", "web page"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"}};
  for (const auto& [bytes, fault] : cases) {
    write_file(folder / "config.json", bytes);
    EXPECT_THAT(model_refusal(read), AllOf(HasSubstr("config.json"), HasSubstr(fault)));
  }
}

}  // namespace
}  // namespace kvfork::testing
