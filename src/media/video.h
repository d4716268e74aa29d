#pragma once

// Videos are read by the programs ffprobe and ffmpeg.

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "media/image.h"

namespace sloop {

inline constexpr int kMaxVideoSeconds = 2 * 60 * 60;
inline constexpr int kMaxVideoFrames = 500'000;
inline constexpr int64_t kMaxVideoFramePixels = int64_t{8192} * 4320;

struct VideoInfo {
  int frames = 0;
  double frames_per_second = 0;
};

// Counts the frames without decoding them. Fails for a file that is damaged or over a limit.
VideoInfo probe_video(std::string_view file);

// Hands `receive` those frames, upright and all of one size. The indices rise.
void decode_frames(std::string_view file, std::span<const int> indices,
                   const std::function<void(const Image&)>& receive);

}  // namespace sloop
