#include "engine/store/cache_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/descriptor.h"
#include "base/error.h"

namespace sloop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFolderName = "sloop-prefixes";
constexpr std::string_view kPartialPrefix = "partial-";
constexpr size_t kDiskBlockBytes = 4096;
// A pipe or a link under an entry's name must not hold up or mislead a reader.
constexpr int kReadFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

struct Header {
  std::array<char, 8> magic = {'S', 'L', 'O', 'O', 'P', 'P', 'F', 'X'};
  uint64_t version = 1;
  uint64_t blob_bytes = 0;
  EntryName name;
  Digest checksum{};  // Of the blob.

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == 88 && std::endian::native == std::endian::little);

using NameBytes = std::array<uint8_t, sizeof(EntryName)>;

std::string to_file_name(const EntryName& name) {
  const auto bytes = std::bit_cast<NameBytes>(name);
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::optional<EntryName> from_file_name(std::string_view text) {
  NameBytes bytes{};
  if (text.size() != 2 * bytes.size() || text.find_first_not_of("0123456789abcdef") != text.npos) {
    return std::nullopt;
  }
  for (size_t index = 0; index < bytes.size(); ++index) {
    const char* digits = &text[2 * index];
    std::from_chars(digits, digits + 2, bytes[index], 16);
  }
  return std::bit_cast<EntryName>(bytes);
}

size_t in_whole_blocks(size_t bytes) {
  return (bytes + kDiskBlockBytes - 1) / kDiskBlockBytes * kDiskBlockBytes;
}

std::shared_ptr<const Blob> read_checked(const Descriptor& file, const EntryName& name) {
  struct stat status{};
  Header header;
  if (fstat(file.number(), &status) != 0 ||
      !file.read_all(std::as_writable_bytes(std::span(&header, 1)))) {
    return nullptr;
  }
  const Header expected = {
      .blob_bytes = status.st_size - sizeof(Header), .name = name, .checksum = header.checksum};
  if (header != expected) {
    return nullptr;
  }
  auto blob = std::make_shared<Blob>(header.blob_bytes);
  return file.read_all(*blob) && digest_of(*blob) == header.checksum ? blob : nullptr;
}

// A writer holds its file's lock for as long as it lives.
void remove_if_abandoned(const fs::path& path) {
  const Descriptor file(open(path.c_str(), kReadFlags));
  if (file.is_open() && flock(file.number(), LOCK_SH | LOCK_NB) == 0) {
    unlink(path.c_str());
  }
}

}  // namespace

CacheFolder::CacheFolder(const fs::path& parent) : path_(parent / kFolderName) {
  std::error_code error;
  fs::create_directories(parent, error);
  if (error) {
    fail("cannot make the cache folder {}: {}", parent.string(), error.message());
  }
  struct stat status{};
  if ((mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      lstat(path_.c_str(), &status) != 0) {
    fail("cannot make the cache folder {}: {}", path_.string(), last_system_error());
  }
  // Whoever can read the entries learns of the prompts, and whoever can write them steers replies.
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
    fail("{} must be a folder of your own, and not a link", path_.string());
  }
  if ((status.st_mode & ALLPERMS) != S_IRWXU && chmod(path_.c_str(), S_IRWXU) != 0) {
    fail("cannot make {} private: {}", path_.string(), last_system_error());
  }
}

size_t CacheFolder::footprint(size_t blob_bytes) {
  return in_whole_blocks(sizeof(Header) + blob_bytes);
}

fs::path CacheFolder::path_of(const EntryName& name) const {
  return path_ / to_file_name(name);
}

std::shared_ptr<const Blob> CacheFolder::read(const EntryName& name) const {
  const fs::path path = path_of(name);
  const Descriptor file(open(path.c_str(), kReadFlags));
  if (!file.is_open()) {
    return nullptr;
  }
  try {
    std::shared_ptr<const Blob> blob = read_checked(file, name);
    if (!blob) {
      unlink(path.c_str());
    }
    return blob;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

// Nothing is synced: what a power cut leaves unwritten fails its checksum.
void CacheFolder::write(const EntryName& name, std::span<const std::byte> blob) const {
  const Header header = {.blob_bytes = blob.size(), .name = name, .checksum = digest_of(blob)};
  std::string partial = path_ / fmt::format("{}XXXXXX", kPartialPrefix);
  const Descriptor file(mkostemp(partial.data(), O_CLOEXEC));
  if (!file.is_open()) {
    fail("cannot write to {}: {}", path_.string(), last_system_error());
  }
  flock(file.number(), LOCK_EX);
  if (!file.write_all(std::as_bytes(std::span(&header, 1))) || !file.write_all(blob)) {
    const std::string cause = last_system_error();
    unlink(partial.c_str());
    fail("cannot write to {}: {}", path_.string(), cause);
  }
  // Another process may have removed the file before it was locked. That costs only this entry.
  if (rename(partial.c_str(), path_of(name).c_str()) != 0) {
    unlink(partial.c_str());
  }
  mark_used(name);
}

// The kernel's own stamps are too coarse to order entries that follow each other closely.
void CacheFolder::mark_used(const EntryName& name) const {
  std::error_code gone;
  fs::last_write_time(path_of(name), fs::file_time_type::clock::now(), gone);
}

std::vector<EntryName> CacheFolder::trim(size_t most_bytes) const {
  struct File {
    std::pair<time_t, long> used_at;
    EntryName name;
    size_t bytes = 0;
  };
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator next(path_, error); next != end(next); next.increment(error)) {
    const std::string file_name = next->path().filename();
    const std::optional<EntryName> name = from_file_name(file_name);
    struct stat status{};
    if (name && lstat(next->path().c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
      files.push_back({.used_at = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                       .name = *name,
                       .bytes = in_whole_blocks(status.st_size)});
    } else if (file_name.starts_with(kPartialPrefix)) {
      remove_if_abandoned(next->path());
    }
  }
  if (error) {
    fail("cannot list {}: {}", path_.string(), error.message());
  }

  std::ranges::sort(files, std::ranges::greater(), &File::used_at);
  std::vector<EntryName> kept;
  size_t bytes = 0;
  for (const File& file : files) {
    bytes += file.bytes;
    if (bytes <= most_bytes) {
      kept.push_back(file.name);
    } else {
      unlink(path_of(file.name).c_str());
    }
  }
  return kept;
}

}  // namespace sloop
