#pragma once

// From what a message says of an image, a video or a recording to the bytes of its file.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace sloop {

// Of a file that is named or fetched.
inline constexpr size_t kMaxMediaFileBytes = size_t{1} << 30;

// By default, media must come inside the message.
struct MediaAccess {
  // Files at any depth under this folder may be named. Links out of it are not followed.
  std::optional<std::filesystem::path> folder;
  bool fetches_urls = false;

  // For a command whose user wrote the messages.
  static MediaAccess anywhere() { return {"/", true}; }
};

// `reference` is a data URL, bare base64, a path, or a file, http or https URL.
std::string read_media(std::string_view reference, const MediaAccess& access);

// A file or a pipe.
std::string read_media_file(const std::filesystem::path& path);

}  // namespace sloop
