#include "base/text_file.h"

#include <array>
#include <fstream>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/mapped_file.h"

namespace sloop {

std::string read_text_file(const std::filesystem::path& path, size_t max_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()).gcount() > 0) {
    text.append(block.data(), file.gcount());
    if (text.size() > max_bytes) {
      fail("{} is larger than the limit of {} bytes", path.string(), max_bytes);
    }
  }
  if (!file.eof()) {
    fail("cannot read {}: {}", path.string(), last_system_error());
  }

  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) {
    text.erase(0, kByteOrderMark.size());
  }
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail("{} is in UTF-16; save it as UTF-8", path.string());
  }
  refuse_lfs_pointer(text, path);
  return text;
}

}  // namespace sloop
