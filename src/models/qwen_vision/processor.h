#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "media/video.h"
#include "models/tower.h"
#include "models/vision/patches.h"

namespace sloop::qwen_vision {

// The defaults are Qwen3-VL's, for a still image.
struct ImageRules {
  // Of an image, or of all the chosen frames of a video together.
  int64_t least_pixels = 65'536;
  int64_t most_pixels = 16'777'216;
  PixelScale scale;
  int32_t token = 0;
};

ImageRules read_image_rules(const Config& processor, ImageRules published);

// The nearest size in whole blocks of `block` pixels a side whose area is within the limits. Of a
// video, the area is that of all frames; `rounded_frames` is their number in whole patches.
ImageSize fit_to_blocks(ImageSize size, int block, int64_t least_pixels, int64_t most_pixels,
                        int frames = 1, int rounded_frames = 1);

// From a file to patches, as transformers' Qwen3VLProcessor makes them.
class Processor {
 public:
  Processor(const TowerSource& source, const Patching& patching);

  // Of an image, or of one group of frames.
  [[nodiscard]] int most_rows() const { return most_rows_; }
  [[nodiscard]] std::vector<MediaPiece> prepare_image(std::string_view file) const;
  [[nodiscard]] std::vector<MediaPiece> prepare_video(std::string_view file) const;

 private:
  [[nodiscard]] ImageSize choose_size(ImageSize size, int frames, const ImageRules& rules) const;
  [[nodiscard]] ImageSize choose_frame_size(ImageSize size, int frames) const;
  [[nodiscard]] std::vector<int> choose_frames(const VideoInfo& video) const;

  Patching patching_;
  ImageRules image_;
  ImageRules video_;
  double frames_per_second_ = 0;
  int least_frames_ = 0;
  int most_frames_ = 0;
  int most_rows_ = 0;
};

}  // namespace sloop::qwen_vision
