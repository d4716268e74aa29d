#include "media/source.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <vector>

#include "base/ascii.h"
#include "base/base64.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/memory_limit.h"
#include "media/url.h"

namespace sloop {
namespace {

namespace fs = std::filesystem;

// A longer text is never taken for a path.
constexpr size_t kLongestPath = 4096;

bool has_scheme(std::string_view reference, std::string_view scheme) {
  return lower_case(reference.substr(0, scheme.size())) == scheme;
}

std::string read_data_url(std::string_view url) {
  std::optional<std::string> bytes;
  if (const size_t comma = url.find(','); comma != std::string_view::npos) {
    const std::string_view data = url.substr(comma + 1);
    bytes = decode_base64(data.find('%') == std::string_view::npos ? data : decode_percents(data));
  }
  if (!bytes) {
    fail("the data URL is not of the form data:TYPE;base64,DATA");
  }
  return std::move(*bytes);
}

// Empty unless the name leads to a regular file within the folder.
std::optional<fs::path> find_file_within(const fs::path& folder, std::string_view name) {
  if (name.size() > kLongestPath || name.find('\0') != std::string_view::npos) {
    return std::nullopt;
  }
  std::error_code no_folder;
  std::error_code no_file;
  const fs::path root = fs::canonical(folder, no_folder);
  const fs::path path = fs::canonical(name, no_file);
  if (no_folder || no_file || std::ranges::mismatch(root, path).in1 != root.end() ||
      !is_regular_file(path, no_file)) {
    return std::nullopt;
  }
  return path;
}

// The message is the same whether or not the file exists outside the folder.
std::string read_named_file(std::string_view name, const MediaAccess& access) {
  if (!access.folder) {
    fail(
        "it is neither base64 nor a data URL, and local files are read only if the server was "
        "started with --allow-media-folder");
  }
  const std::optional<fs::path> path = find_file_within(*access.folder, name);
  if (!path) {
    fail("there is no such file{}",
         *access.folder == "/" ? "" : " within the folder that --allow-media-folder names");
  }
  return read_media_file(*path);
}

// A string that grows holds its bytes up to three times over for a moment.
size_t most_file_bytes() {
  return std::min(kMaxMediaFileBytes, room_under_limit() / 3);
}

}  // namespace

std::string read_media(std::string_view reference, const MediaAccess& access) {
  if (has_scheme(reference, "data:")) {
    return read_data_url(reference);
  }
  if (has_scheme(reference, "http://") || has_scheme(reference, "https://")) {
    if (!access.fetches_urls) {
      fail(
          "URLs are fetched only if the server was started with --allow-media-urls; send the file "
          "itself, as a data URL");
    }
    return fetch_url(std::string(reference), most_file_bytes());
  }
  if (constexpr std::string_view kFile = "file://"; has_scheme(reference, kFile)) {
    return read_named_file(decode_percents(reference.substr(kFile.size())), access);
  }
  // A path without a dot is valid base64 too, and a JPEG's base64 begins with a slash.
  if (access.folder && find_file_within(*access.folder, reference)) {
    return read_named_file(reference, access);
  }
  if (std::optional<std::string> bytes = decode_base64(reference)) {
    return std::move(*bytes);
  }
  if (reference.size() > kLongestPath) {
    fail("the data is not valid base64");
  }
  return read_named_file(reference, access);
}

std::string read_media_file(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file.is_open() || fstat(file.number(), &status) != 0) {
    fail("cannot read {}: {}", path.string(), last_system_error());
  }
  std::string bytes;
  std::vector<char> block(size_t{1} << 16);
  const size_t most_bytes = most_file_bytes();
  while (std::max<size_t>(bytes.size(), status.st_size) <= most_bytes) {
    const ssize_t count = read(file.number(), block.data(), block.size());
    if (count == 0) {
      return bytes;
    }
    if (count < 0 && errno != EINTR) {
      fail("cannot read {}: {}", path.string(), last_system_error());
    }
    bytes.append(block.data(), std::max<ssize_t>(count, 0));
  }
  fail("{} is larger than the limit of {} MiB", path.string(), most_bytes >> 20);
}

}  // namespace sloop
