#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace sloop {

inline constexpr size_t kMaxTextFileBytes = size_t{64} << 20;

// The contents of a file or pipe, less any UTF-8 byte order mark. Refuses a Git LFS pointer.
std::string read_text_file(const std::filesystem::path& path, size_t max_bytes = kMaxTextFileBytes);

}  // namespace sloop
