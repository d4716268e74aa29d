#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "media/video.h"
#include "models/tower.h"
#include "models/vision/patches.h"

namespace sloop::qwen_vision {

// From a file to patches, as transformers' Qwen3VLProcessor makes them.
class Processor {
 public:
  Processor(const TowerSource& source, const Patching& patching);

  // Of an image, or of one group of frames.
  [[nodiscard]] int most_rows() const { return most_rows_; }
  [[nodiscard]] std::vector<MediaPiece> prepare_image(std::string_view file) const;
  [[nodiscard]] std::vector<MediaPiece> prepare_video(std::string_view file) const;

 private:
  struct Rules {
    // Of an image, or of all the chosen frames of a video together.
    int64_t least_pixels = 0;
    int64_t most_pixels = 0;
    PixelScale scale;
    int32_t token = 0;
  };

  static Rules read_rules(const Config& processor, Rules published);
  [[nodiscard]] ImageSize choose_size(ImageSize size, int frames, const Rules& rules) const;
  [[nodiscard]] ImageSize choose_frame_size(ImageSize size, int frames) const;
  [[nodiscard]] std::vector<int> choose_frames(const VideoInfo& video) const;

  Patching patching_;
  Rules image_;
  Rules video_;
  double frames_per_second_ = 0;
  int least_frames_ = 0;
  int most_frames_ = 0;
  int most_rows_ = 0;
};

}  // namespace sloop::qwen_vision
