#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace sloop {

enum class MediaKind : uint8_t { image, video, audio };

constexpr std::string_view name_of(MediaKind kind) {
  constexpr std::array<std::string_view, 3> kNames = {"image", "video", "audio"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace sloop
