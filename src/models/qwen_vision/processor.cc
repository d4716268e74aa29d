#include "models/qwen_vision/processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"
#include "models/blocks/block.h"

namespace sloop::qwen_vision {
namespace {

constexpr Config::Range kAreaRange{1, std::numeric_limits<int>::max()};
constexpr Config::Range kFrameRange{1, 4096};
// The published limit, which already takes gigabytes of activations.
constexpr int kMostRows = 16384;
constexpr int kMaxAspectRatio = 200;

// Ties go to the even multiple, as in Python.
int nearest_multiple(double value, int step) {
  return static_cast<int>(std::nearbyint(value / step)) * step;
}

// Each side is rounded down to whole blocks, after dividing it by `divisor`.
ImageSize shrink(ImageSize size, double divisor, int block) {
  const auto side = [&](int length) {
    return std::max(1, static_cast<int>(length / divisor / block)) * block;
  };
  return {side(size.width), side(size.height)};
}

MediaPiece piece_of(std::shared_ptr<Patches> patches, std::string markup = "") {
  patches->grid_width = patches->columns / patches->patching.block_side;
  return MediaPiece::whole(std::move(patches), std::move(markup));
}

}  // namespace

ImageSize fit_to_blocks(ImageSize size, int block, int64_t least_pixels, int64_t most_pixels,
                        int frames, int rounded_frames) {
  const auto [shorter, longer] = std::minmax(size.width, size.height);
  if (longer > int64_t{shorter} * kMaxAspectRatio) {
    fail("it has {} x {} pixels, and one side may be at most {} times the other", size.width,
         size.height, kMaxAspectRatio);
  }
  ImageSize chosen{nearest_multiple(size.width, block), nearest_multiple(size.height, block)};
  const int64_t rounded_area = chosen.pixels() * rounded_frames;
  const auto area = static_cast<double>(size.pixels() * frames);
  if (rounded_area > most_pixels) {
    chosen = shrink(size, std::sqrt(area / static_cast<double>(most_pixels)), block);
  } else if (rounded_area < least_pixels) {
    const double factor = std::sqrt(static_cast<double>(least_pixels) / area);
    chosen = {static_cast<int>(std::ceil(size.width * factor / block)) * block,
              static_cast<int>(std::ceil(size.height * factor / block)) * block};
  }
  return chosen;
}

Processor::Processor(const TowerSource& source, const Patching& patching) : patching_(patching) {
  const Config& config = source.config;
  const int vocabulary = config.section("text_config").integer("vocab_size", kVocabularyRange);
  const auto token = [&](const char* key) { return config.integer(key, {0, vocabulary - 1}); };
  const Config video = read_video_processor(source.files);
  image_ = read_image_rules(read_image_processor(source.files), {.token = token("image_token_id")});
  video_ = read_image_rules(
      video, {.least_pixels = 4096, .most_pixels = 25'165'824, .token = token("video_token_id")});
  frames_per_second_ = video.positive("fps", 2);
  least_frames_ = video.integer("min_frames", kFrameRange, 4);
  most_frames_ = video.integer("max_frames", kFrameRange, 768);

  const int64_t pixels = std::max(image_.most_pixels, video_.most_pixels / patching.frames);
  const int64_t rows = pixels / patching.block_pixels() / patching.block_pixels();
  const int limit = source.most_rows > 0 ? std::min(source.most_rows, kMostRows) : kMostRows;
  most_rows_ = static_cast<int>(std::clamp<int64_t>(rows, 1, limit));
}

ImageRules read_image_rules(const Config& processor, ImageRules published) {
  // The processors call these areas edges.
  const auto area = [&](const char* key, const char* edge, int64_t fallback) {
    return processor.has(key)
               ? processor.integer(key, kAreaRange)
               : processor.section("size").integer(edge, kAreaRange, static_cast<int>(fallback));
  };
  return {.least_pixels = area("min_pixels", "shortest_edge", published.least_pixels),
          .most_pixels = area("max_pixels", "longest_edge", published.most_pixels),
          .scale = read_pixel_scale(processor),
          .token = published.token};
}

// The size in whole blocks at which `frames` frames have an area within the rules.
ImageSize Processor::choose_size(ImageSize size, int frames, const ImageRules& rules) const {
  const int block = patching_.block_pixels();
  ImageSize chosen = fit_to_blocks(size, block, rules.least_pixels, rules.most_pixels, frames,
                                   frames == 1 ? 1 : nearest_multiple(frames, patching_.frames));

  // The tower may have been given less room than the checkpoint allows.
  if (const int64_t room = int64_t{most_rows_} * block * block; chosen.pixels() > room) {
    const double excess = static_cast<double>(size.pixels()) / static_cast<double>(room);
    chosen = shrink(size, std::sqrt(excess), block);
    chosen.width = std::min(chosen.width, most_rows_ * block);
    chosen.height = std::min(chosen.height, most_rows_ * block);
  }
  return chosen;
}

// A video's shorter side is first brought up to one block.
ImageSize Processor::choose_frame_size(ImageSize size, int frames) const {
  const double factor =
      static_cast<double>(patching_.block_pixels()) / std::min(size.width, size.height);
  if (factor > 1) {
    size = {static_cast<int>(size.width * factor), static_cast<int>(size.height * factor)};
  }
  return choose_size(size, std::max(frames, patching_.frames), video_);
}

// Evenly spaced, from the first to the last.
std::vector<int> Processor::choose_frames(const VideoInfo& video) const {
  const double wanted = video.frames / video.frames_per_second * frames_per_second_;
  const auto count = static_cast<int>(std::min<double>(std::max<double>(wanted, least_frames_),
                                                       std::min(most_frames_, video.frames)));
  const double step = count == 1 ? 0 : (video.frames - 1.0) / (count - 1);
  std::vector<int> indices(count);
  for (int index = 0; index < count; ++index) {
    indices[index] = nearest_multiple(index * step, 1);
  }
  return indices;
}

std::vector<MediaPiece> Processor::prepare_image(std::string_view file) const {
  const Image image = decode_image(file);
  const auto patches = std::make_shared<Patches>(patching_, image_.scale, image_.token);
  patches->add_frame(image, choose_size(image.size, 1, image_));
  return {piece_of(patches)};
}

// Each group of frames is a picture of its own, after its mean time.
std::vector<MediaPiece> Processor::prepare_video(std::string_view file) const {
  const VideoInfo video = probe_video(file);
  const std::vector<int> indices = choose_frames(video);
  const auto count = static_cast<int>(indices.size());
  std::vector<MediaPiece> pieces;
  std::shared_ptr<Patches> group;
  int done = 0;
  decode_frames(file, indices, [&](const Image& frame) {
    if (!group) {
      group = std::make_shared<Patches>(patching_, video_.scale, video_.token);
    }
    group->add_frame(frame, choose_frame_size(frame.size, count));
    if (++done == count || std::ssize(group->frames) == patching_.frames) {
      const double first = indices[done - group->frames.size()] / video.frames_per_second;
      const double last = indices[done - 1] / video.frames_per_second;
      pieces.push_back(
          piece_of(std::exchange(group, nullptr),
                   fmt::format("<{:.1f} seconds><|vision_start|>", (first + last) / 2)));
      pieces.push_back({.markup = "<|vision_end|>"});
    }
  });
  return pieces;
}

}  // namespace sloop::qwen_vision
