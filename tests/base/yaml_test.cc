#include <nlohmann/json.hpp>

#include "base/yaml_file.h"
#include "tests/base/support.h"

namespace sloop::test {
namespace {

TEST(Yaml, KeepsOrderAndExpandsWhatPythonWrites) {
  const char* text =
      "# Saved on Windows\r\n"
      "zeta: &id001\r\n  b: 3\r\n  a: -1\r\n\r\n"
      "again: *id001\r\n"
      "merged: {<<: *id001, a: 5.0e-01}\r\n"
      "sizes: !!python/tuple\r\n- yes\r\n- '7'\r\n- ~\r\n- 1.2.3\r\n- nan\r\n";
  EXPECT_EQ(parse_yaml(text, "file").dump(),
            R"({"zeta":{"b":3,"a":-1},"again":{"b":3,"a":-1},"merged":{"b":3,"a":0.5},)"
            R"("sizes":[true,"7",null,"1.2.3","nan"]})");
  EXPECT_TRUE(parse_yaml("", "file").is_null());
}

TEST(Yaml, RefusesDamageDepthAndAliasesThatMultiply) {
  std::string doubling = "a0: &a0 [x, x]\n";
  for (int level = 1; level < 40; ++level) {
    doubling += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", level, level - 1);
  }
  const std::pair<std::string, const char*> cases[] = {
      {"a: 1\nb: [", "line 3"},      {"a: *b", "unknown alias"},
      {"&a [*a]", "unknown alias"},  {"? [1]\n: 2", "no plain text"},
      {"a: \xff", "not valid YAML"}, {std::string(100'000, '['), "128 deep"},
      {doubling, "20000 values"}};
  for (const auto& item : cases) {
    EXPECT_THAT(error_of([&] { parse_yaml(item.first, "file"); }), mentions("file", item.second));
  }
}

}  // namespace
}  // namespace sloop::test
