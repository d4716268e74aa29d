#include "tasks/policy/groot/images.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "tasks/policy/frames.h"

namespace sloop::groot {
namespace {

constexpr Config::Range kSideRange{8, 1024};
constexpr int kWidestAspect = 4;

// The part of that size in the centre, the odd pixel left over going right or below. Where it is
// larger than the image, the rest is black.
Image take_centre(const Image& image, ImageSize size) {
  const int width = std::min(size.width, image.size.width);
  const int height = std::min(size.height, image.size.height);
  const auto start = [&](ImageSize whole, int row) {
    const int64_t line = (whole.height - height) / 2 + row;
    return (line * whole.width + (whole.width - width) / 2) * Image::kChannels;
  };
  Image part{size, std::vector<uint8_t>(size.pixels() * Image::kChannels)};
  for (int row = 0; row < height; ++row) {
    std::copy_n(&image.values[start(image.size, row)], width * Image::kChannels,
                &part.values[start(size, row)]);
  }
  return part;
}

// Ties go to the even number, as in Python.
int round_side(double length) {
  return std::max(1, static_cast<int>(std::nearbyint(length)));
}

Image fit_shorter_side(Image image, int edge) {
  const int shorter = std::min(image.size.width, image.size.height);
  if (shorter == edge) {
    return image;
  }
  const double factor = static_cast<double>(edge) / shorter;
  return resize_area(
      image, {round_side(image.size.width * factor), round_side(image.size.height * factor)});
}

}  // namespace

ImageSteps::ImageSteps(const Config& settings)
    : pads_to_square(settings.flag("letter_box_transform", false)),
      keeps_aspect(settings.flag("use_albumentations", false)) {
  const std::vector<int> sides = settings.integers("image_target_size", 2, kSideRange);
  const std::vector<int> crop = settings.integers("image_crop_size", 2, kSideRange);
  const bool has_edge = settings.has("shortest_image_edge");
  if (sides.empty() && !(keeps_aspect && has_edge)) {
    settings.refuse("image_target_size", "frames that keep their own size are not implemented");
  }
  edge = has_edge ? settings.integer("shortest_image_edge", kSideRange) : sides[0];
  target = sides.empty() ? ImageSize{edge, edge} : ImageSize{sides[1], sides[0]};
  if (settings.has("crop_fraction")) {
    kept_share = settings.positive("crop_fraction");
  } else {
    kept_share = crop.empty() ? 1 : static_cast<double>(crop[0]) / target.height;
  }
  kept_share = std::min(kept_share, 1.0);
}

ImageSize ViewReader::in_blocks(ImageSize size) const {
  return qwen_vision::fit_to_blocks(size, block_, rules_.least_pixels, rules_.most_pixels);
}

int ViewReader::most_blocks_of_frame() const {
  const bool varies = steps_.keeps_aspect && !steps_.pads_to_square;
  const ImageSize usual = steps_.keeps_aspect ? ImageSize{steps_.edge, steps_.edge} : steps_.target;
  // Rounding the crop's sides can widen it a little.
  const ImageSize widest{steps_.edge * (4 * kWidestAspect + 1) / 4, steps_.edge};
  const int64_t pixels =
      std::max(in_blocks(usual).pixels(), varies ? in_blocks(widest).pixels() : 0);
  return static_cast<int>(pixels / block_ / block_);
}

Frame ViewReader::prepare(Image image) const {
  if (steps_.pads_to_square && image.size.width != image.size.height) {
    const int side = std::max(image.size.width, image.size.height);
    image = take_centre(image, {side, side});
  }
  if (steps_.keeps_aspect) {
    image = fit_shorter_side(std::move(image), steps_.edge);
    const auto kept = [&](int side) { return round_side(std::floor(side * steps_.kept_share)); };
    image = take_centre(image, {kept(image.size.width), kept(image.size.height)});
    image = fit_shorter_side(std::move(image), steps_.edge);
  } else {
    const int kept = round_side(steps_.edge * steps_.kept_share);
    image = take_centre(resize_bicubic(image, {steps_.edge, steps_.edge}), {kept, kept});
    image = resize_bicubic(image, steps_.target);
  }
  if (const ImageSize size = in_blocks(image.size); size != image.size) {
    image = resize_bicubic(image, size);
  }
  return {image.size, std::move(image.values)};
}

std::vector<Frame> ViewReader::read_camera(const Array& array, const std::string& key) const {
  const bool is_stack = array.shape.size() == 4 && array.shape[0] > 0;
  const int64_t count = is_stack ? array.shape[0] : 1;
  if (count > history_) {
    fail("{} has {} frames, but the policy was trained with {} of each camera", printable(key),
         count, history_);
  }
  const size_t frame_bytes = array.bytes.size() / count;
  std::vector<Frame> frames;
  for (int64_t index = 0; index < count; ++index) {
    Image image =
        read_image(Array{.type = array.type,
                         .shape = {array.shape.begin() + (is_stack ? 1 : 0), array.shape.end()},
                         .bytes = array.bytes.substr(index * frame_bytes, frame_bytes)},
                   key);
    const auto [shorter, longer] = std::minmax(image.size.width, image.size.height);
    if (longer > int64_t{shorter} * kWidestAspect) {
      fail("{} is {} by {}, but one side may be at most {} times the other", printable(key),
           image.size.width, image.size.height, kWidestAspect);
    }
    frames.push_back(prepare(std::move(image)));
  }
  while (std::ssize(frames) < history_) {
    frames.insert(frames.begin(), Frame(frames.front()));
  }
  return frames;
}

std::vector<Frame> ViewReader::read(const Observation& observation,
                                    const std::vector<std::string>& keys) const {
  std::vector<std::future<std::vector<Frame>>> cameras;
  for (const std::string& key : keys) {
    const Array& array = observation.array(key);
    // The first camera is this thread's, and so is one that is quicker done than handed over.
    const bool is_quick =
        steps_.keeps_aspect && array.size() <= steps_.target.pixels() * Image::kChannels;
    cameras.push_back(
        std::async(cameras.empty() || is_quick ? std::launch::deferred : std::launch::async,
                   &ViewReader::read_camera, this, array, key));
  }
  std::vector<Frame> frames(keys.size() * history_);
  for (size_t camera = 0; camera < keys.size(); ++camera) {
    size_t next = camera;
    for (Frame& frame : cameras[camera].get()) {
      frames[next] = std::move(frame);
      next += keys.size();
    }
  }
  return frames;
}

}  // namespace sloop::groot
