#include "tasks/policy/frames.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "models/policy/views.h"

namespace sloop {
namespace {

constexpr int kChannels = Image::kChannels;

std::vector<float> read_levels(const Array& array, const std::string& key) {
  std::vector<float> levels(array.size());
  if (array.type == ElementType::f32) {
    std::memcpy(levels.data(), array.bytes.data(), levels.size() * sizeof(float));
  } else {
    for (int64_t index = 0; index < array.size(); ++index) {
      levels[index] = static_cast<float>(array.at(index));
    }
  }
  const auto wrong =
      std::ranges::find_if_not(levels, [](float level) { return level >= 0 && level <= 1; });
  if (wrong != levels.end()) {
    fail("{} holds {}, but an image of floats runs from 0 to 1", printable(key),
         array.at(wrong - levels.begin()));
  }
  return levels;
}

template <typename Element>
void interleave_channels(std::vector<Element>& values) {
  const size_t pixels = values.size() / kChannels;
  std::vector<Element> interleaved(values.size());
  // Through pointers, since a stored byte might otherwise be part of either vector itself.
  const Element* planes = values.data();
  Element* next = interleaved.data();
  for (size_t pixel = 0; pixel < pixels; ++pixel) {
    *next++ = planes[pixel];
    *next++ = planes[pixels + pixel];
    *next++ = planes[2 * pixels + pixel];
  }
  values = std::move(interleaved);
}

Image to_image(Frame frame) {
  if (auto* bytes = std::get_if<std::vector<uint8_t>>(&frame.values)) {
    return {frame.size, std::move(*bytes)};
  }
  const auto& levels = std::get<std::vector<float>>(frame.values);
  Image image{frame.size, std::vector<uint8_t>(levels.size())};
  std::ranges::transform(levels, image.values.begin(),
                         [](float level) { return static_cast<uint8_t>(255 * level); });
  return image;
}

Frame letterbox_with_pillow(Image image, int side) {
  const ImageSize square{side, side};
  if (image.size == square) {
    return {square, std::move(image.values)};
  }
  const ImageSize box = fitted_size(image.size, side);
  const Image fitted = resize_bilinear(image, box);
  std::vector<uint8_t> values(square.pixels() * kChannels);
  const ptrdiff_t top = (side - box.height) / 2;
  const ptrdiff_t left = (side - box.width) / 2;
  const ptrdiff_t line_values = ptrdiff_t{box.width} * kChannels;
  for (int row = 0; row < box.height; ++row) {
    std::copy_n(&fitted.values[row * line_values], line_values,
                &values[((top + row) * side + left) * kChannels]);
  }
  return {square, std::move(values)};
}

Frame frame_of(const Array& array, const std::string& key) {
  const std::vector<int64_t>& shape = array.shape;
  if (shape.size() != 3 || (shape[0] != kChannels && shape[2] != kChannels) || array.size() == 0) {
    fail("{} has the shape [{:.200}], but an image is [height, width, 3] or [3, height, width]",
         printable(key), fmt::to_string(fmt::join(shape, ", ")));
  }
  const bool channels_last = shape[2] == kChannels;
  Frame frame{.size = {.width = static_cast<int>(shape[channels_last ? 1 : 2]),
                       .height = static_cast<int>(shape[channels_last ? 0 : 1])}};
  if (array.type == ElementType::u8) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(array.bytes.data());
    frame.values = std::vector<uint8_t>(bytes, bytes + array.size());
  } else if (array.is_floating()) {
    frame.values = read_levels(array, key);
  } else {
    fail("{} must be uint8, or floats from 0 to 1", printable(key));
  }
  if (!channels_last) {
    std::visit([](auto& values) { interleave_channels(values); }, frame.values);
  }
  return frame;
}

}  // namespace

Frame read_frame(const Observation& observation, const std::string& key) {
  return frame_of(observation.array(key), key);
}

Image read_image(const Array& array, const std::string& key) {
  return to_image(frame_of(array, key));
}

Image read_image(const Observation& observation, const std::string& key) {
  return to_image(read_frame(observation, key));
}

std::vector<Frame> read_resized_frames(const Observation& observation, const Contract& contract,
                                       const std::function<Image(Image, size_t camera)>& resize) {
  const auto read = [&](size_t camera) -> Frame {
    const std::string& key = contract.image_keys[camera];
    Image image = read_image(observation, key);
    try {
      image = resize(std::move(image), camera);
    } catch (const Error& error) {
      fail("{}: {}", printable(key), error.what());
    }
    return {image.size, std::move(image.values)};
  };
  std::vector<std::future<Frame>> pending(contract.image_keys.size());
  for (size_t camera = 0; camera < pending.size(); ++camera) {
    pending[camera] =
        std::async(camera == 0 ? std::launch::deferred : std::launch::async, read, camera);
  }
  std::vector<Frame> frames(pending.size());
  std::ranges::transform(pending, frames.begin(), [](auto& frame) { return frame.get(); });
  return frames;
}

std::vector<Frame> read_square_frames(const Observation& observation, const Contract& contract,
                                      int side) {
  std::vector<Frame> frames;
  for (const std::string& key : contract.image_keys) {
    Frame frame = read_frame(observation, key);
    if (fitted_size(frame.size, side).pixels() == 0) {
      fail("{} is {} by {}, which is too thin for an image", printable(key), frame.size.width,
           frame.size.height);
    }
    if (contract.conventions == Conventions::openpi) {
      frame = letterbox_with_pillow(to_image(std::move(frame)), side);
    }
    frames.push_back(std::move(frame));
  }
  return frames;
}

}  // namespace sloop
