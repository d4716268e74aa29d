// Damaged GGUF containers. Whole ones are in test_gguf.py.

#include <vector>

#include "tests/base/support.h"
#include "tests/weights/safetensors_bytes.h"
#include "weights/gguf/file.h"

namespace sloop::test {
namespace {

constexpr uint32_t kU32 = 4;
constexpr uint32_t kText = 8;
constexpr uint32_t kList = 9;
constexpr uint32_t kQ8 = 8;
constexpr uint64_t kHuge = ~uint64_t{0};

std::string text(std::string_view letters) {
  return bytes_of(uint64_t{letters.size()}) + std::string(letters);
}

std::string entry(std::string_view name, const std::vector<uint64_t>& sizes, uint64_t offset = 0,
                  uint32_t type = 0) {
  std::string bytes = text(name) + bytes_of(static_cast<uint32_t>(sizes.size()));
  for (const uint64_t size : sizes) {
    bytes += bytes_of(size);
  }
  return bytes + bytes_of(type) + bytes_of(offset);
}

// With 128 bytes of data.
std::string file(uint64_t tensors, uint64_t keys, const std::string& header) {
  std::string bytes = "GGUF" + bytes_of(uint32_t{3}) + bytes_of(tensors) + bytes_of(keys) + header;
  bytes.resize(round_up(bytes.size(), 32) + 128);
  return bytes;
}

class GgufTest : public testing::Test {
 protected:
  std::string error_of_file(const std::string& contents) const {
    return error_of([&] { const gguf::File opened(folder.write("model.gguf", contents)); });
  }

  TemporaryFolder folder;
};

TEST_F(GgufTest, RefusesAFileCutAtAnyByte) {
  const std::string words = bytes_of(kText) + bytes_of(uint64_t{2}) + text("a") + text("bc");
  const std::string lists = bytes_of(kList) + bytes_of(uint64_t{1}) + words;
  const std::string whole =
      file(2, 2,
           text("words") + bytes_of(kList) + words + text("lists") + bytes_of(kList) + lists +
               entry("blocks", {32}, 0, kQ8) + entry("plain", {8, 2}, 64));
  EXPECT_EQ(error_of_file(whole), "(no error)");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(error_of_file(whole.substr(0, size)), mentions("model.gguf", "cut short")) << size;
  }
}

TEST_F(GgufTest, RefusesWhatIsNotGguf) {
  EXPECT_THAT(error_of_file("<!DOCTYPE html>"), mentions("model.gguf", "not a GGUF file"));
  EXPECT_THAT(error_of_file(std::string(kLfsPointer)), mentions("LFS"));
  EXPECT_THAT(error_of_file("GGUF" + bytes_of(uint32_t{4})), mentions("version 4", "2 and 3"));
  EXPECT_THAT(error_of_file("GGUF" + bytes_of(uint32_t{3} << 24)), mentions("big-endian"));
}

TEST_F(GgufTest, ChecksCountsBeforeItAllocates) {
  EXPECT_THAT(error_of_file(file(kHuge, 0, "")), mentions("tensors", "limit"));
  EXPECT_THAT(error_of_file(file(0, kHuge, "")), mentions("keys", "limit"));
  EXPECT_THAT(error_of_file(file(0, 1, bytes_of(kHuge))), mentions("cut short"));
  for (const uint32_t type : {kU32, kText, kList}) {
    const std::string list = bytes_of(kList) + bytes_of(type) + bytes_of(uint64_t{1} << 62);
    EXPECT_THAT(error_of_file(file(0, 1, text("key") + list)), mentions("cut short"));
  }
  std::string nest = text("key") + bytes_of(kList);
  for (int depth = 0; depth < 100; ++depth) {
    nest += bytes_of(kList) + bytes_of(uint64_t{1});
  }
  EXPECT_THAT(error_of_file(file(0, 1, nest)), mentions("nests"));
}

TEST_F(GgufTest, NamesAKeyThatIsDamaged) {
  const std::string zero = text("general.alignment") + bytes_of(kU32) + bytes_of(uint32_t{0});
  EXPECT_THAT(error_of_file(file(0, 1, zero)), mentions("general.alignment", "power of two"));
  EXPECT_THAT(error_of_file(file(0, 2, zero + zero)), mentions("general.alignment", "twice"));
  EXPECT_THAT(error_of_file(file(0, 1, text("key") + bytes_of(uint32_t{13}))), mentions("type 13"));
}

TEST_F(GgufTest, NamesATensorWhoseEntryIsDamaged) {
  const std::string name = "the\nculprit";
  constexpr uint64_t kLarge = uint64_t{1} << 30;
  for (const auto& [damaged, words] : std::vector<std::pair<std::string, std::string>>{
           {entry(name, {1, 1, 1, 1, 1}, 64), "dimensions"},
           {entry(name, {0}, 64), "size 0"},
           {entry(name, {kHuge}, 64), "size 18446744073709551615"},
           {entry(name, {kLarge, kLarge, kLarge}, 64), "cut short"},
           {entry(name, {17}, 64), "cut short"},
           {entry(name, {1}, kHuge - 31), "cut short"},
           {entry(name, {1}, 68), "multiple of 32"},
           {entry(name, {1}, 32), "overlaps"},
           {entry(name, {16, 2}, 64, kQ8), "blocks of 32"}}) {
    EXPECT_THAT(error_of_file(file(2, 0, entry("a", {16}) + damaged)),
                mentions("model.gguf", "culprit", words));
  }
  EXPECT_THAT(error_of_file(file(2, 0, entry("a", {1}) + entry("a", {1}, 32))), mentions("twice"));
}

}  // namespace
}  // namespace sloop::test
