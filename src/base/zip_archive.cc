#include "base/zip_archive.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/printable.h"

namespace sloop {
namespace {

constexpr std::string_view kZipEndMark = "PK\5\6";
constexpr std::string_view kZipLocatorMark = "PK\6\7";
constexpr std::string_view kZipEntryMark = "PK\1\2";
constexpr uint64_t kZipEndBytes = 22;
constexpr uint64_t kZipLocatorBytes = 20;
constexpr uint64_t kZipStored = 0;
constexpr uint64_t kZipDeflated = 8;

// Whether the stream fills `contents` exactly.
bool inflate_member(std::string_view packed, std::string& contents) {
  z_stream stream{};
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.avail_in = static_cast<uInt>(packed.size());
  stream.next_out = reinterpret_cast<Bytef*>(contents.data());
  stream.avail_out = static_cast<uInt>(contents.size());
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) {
    return false;
  }
  const bool is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_out == 0;
  inflateEnd(&stream);
  return is_whole;
}

}  // namespace

ZipArchive::ZipArchive(std::string_view bytes, std::string origin)
    : bytes_(bytes), origin_(std::move(origin)) {
  const size_t end = bytes.size() < kZipEndBytes
                         ? std::string_view::npos
                         : bytes.rfind(kZipEndMark, bytes.size() - kZipEndBytes);
  if (end == std::string_view::npos) {
    fail("{} is not a ZIP archive, or is cut short", origin_);
  }
  uint64_t count = number(end + 10, 2);
  uint64_t entry = number(end + 16, 4);
  if (end >= kZipLocatorBytes && range(end - kZipLocatorBytes, 4) == kZipLocatorMark) {
    const uint64_t wide_end = number(end - kZipLocatorBytes + 8, 8);
    count = number(wide_end + 32, 8);
    entry = number(wide_end + 48, 8);
  }
  if (count > kMostMembers) {
    fail("{} has {} members, over the limit of {}", origin_, count, kMostMembers);
  }
  for (uint64_t index = 0; index < count; ++index) {
    entry = read_entry(entry);
  }
}

std::string_view ZipArchive::range(uint64_t offset, uint64_t size) const {
  if (offset > bytes_.size() || size > bytes_.size() - offset) {
    fail("{} is a damaged ZIP archive: it points past its end", origin_);
  }
  return bytes_.substr(offset, size);
}

uint64_t ZipArchive::number(uint64_t offset, int size) const {
  uint64_t value = 0;
  std::memcpy(&value, range(offset, size).data(), size);
  return value;
}

uint64_t ZipArchive::read_entry(uint64_t entry) {
  if (range(entry, 4) != kZipEntryMark) {
    fail("{} is a damaged ZIP archive: its directory is not where it should be", origin_);
  }
  Member member{.method = number(entry + 10, 2),
                .checksum = number(entry + 16, 4),
                .size = number(entry + 24, 4),
                .packed_size = number(entry + 20, 4),
                .header = number(entry + 42, 4)};
  const std::string name(range(entry + 46, number(entry + 28, 2)));
  const uint64_t extras = entry + 46 + name.size();
  const uint64_t extras_end = extras + number(entry + 30, 2);
  // Extra field 1 holds, in this order, those of the three that were too large for 32 bits.
  for (uint64_t extra = extras; extra + 4 <= extras_end; extra += 4 + number(extra + 2, 2)) {
    uint64_t next = extra + 4;
    for (uint64_t* value : {&member.size, &member.packed_size, &member.header}) {
      if (number(extra, 2) == 1 && *value == std::numeric_limits<uint32_t>::max()) {
        *value = number(std::exchange(next, next + 8), 8);
      }
    }
  }
  if (!members_.emplace(name, member).second) {
    fail("{} holds {} twice", origin_, printable(name));
  }
  return extras_end + number(entry + 32, 2);
}

std::vector<std::string> ZipArchive::names() const {
  std::vector<std::string> result;
  result.reserve(members_.size());
  for (const auto& [name, member] : members_) {
    result.push_back(name);
  }
  return result;
}

std::string ZipArchive::read(const std::string& name, size_t most_bytes) const {
  if (!has(name)) {
    fail("{} does not hold {}", origin_, printable(name));
  }
  const Member& member = members_.at(name);
  const uint64_t limit = std::min<uint64_t>(most_bytes, std::numeric_limits<uInt>::max());
  if (member.size > limit) {
    fail("{}: {} has {} bytes, over the limit of {}", origin_, printable(name), member.size, limit);
  }
  if (member.method != kZipStored && member.method != kZipDeflated) {
    fail("{}: {} is compressed in a way other than deflate", origin_, printable(name));
  }
  const uint64_t start =
      member.header + 30 + number(member.header + 26, 2) + number(member.header + 28, 2);
  const std::string_view packed = range(start, member.packed_size);
  std::string contents =
      member.method == kZipStored ? std::string(packed) : std::string(member.size, '\0');
  const bool is_whole = member.method == kZipStored ? contents.size() == member.size
                                                    : inflate_member(packed, contents);
  if (!is_whole || member.checksum != crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()),
                                              contents.size())) {
    fail("{}: {} is damaged or encrypted", origin_, printable(name));
  }
  return contents;
}

}  // namespace sloop
