#include "tasks/policy/frames.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/json_file.h"
#include "media/image.h"

namespace sloop {
namespace {

constexpr int kChannels = Image::kChannels;

class Frame {
 public:
  Frame(const Array& array, const std::string& key) : array_(array) {
    const std::vector<int64_t>& shape = array.shape;
    if (shape.size() != 3 || (shape[0] != kChannels && shape[2] != kChannels) ||
        array.size() == 0) {
      fail("{} has the shape [{:.200}], but an image is [height, width, 3] or [3, height, width]",
           printable(key), fmt::to_string(fmt::join(shape, ", ")));
    }
    const bool channels_last = shape[2] == kChannels;
    size = {.width = static_cast<int>(shape[channels_last ? 1 : 2]),
            .height = static_cast<int>(shape[channels_last ? 0 : 1])};
    pixel_stride_ = channels_last ? kChannels : 1;
    channel_stride_ = channels_last ? 1 : size.pixels();

    if (array.type != ElementType::u8 && !array.is_floating()) {
      fail("{} must be uint8, or floats from 0 to 1", printable(key));
    }
    for (int64_t index = 0; array.is_floating() && index < array.size(); ++index) {
      if (const double value = array.at(index); !(value >= 0 && value <= 1)) {
        fail("{} holds {}, but an image of floats runs from 0 to 1", printable(key), value);
      }
    }
  }

  // From 0 to 1.
  [[nodiscard]] float level(int64_t pixel, int channel) const {
    const int64_t index = pixel * pixel_stride_ + channel * channel_stride_;
    return array_.type == ElementType::u8
               ? static_cast<float>(static_cast<uint8_t>(array_.bytes[index])) / 255
               : static_cast<float>(array_.at(index));
  }

  // openpi truncates floats.
  [[nodiscard]] Image bytes() const {
    if (array_.type == ElementType::u8 && channel_stride_ == 1) {
      return {size, {array_.bytes.begin(), array_.bytes.end()}};
    }
    const float scale = array_.is_floating() ? 255 : 1;
    Image image{size, std::vector<uint8_t>(array_.size())};
    for (int64_t index = 0; index < array_.size(); ++index) {
      const double value =
          array_.at(index / kChannels * pixel_stride_ + index % kChannels * channel_stride_);
      image.values[index] = static_cast<uint8_t>(scale * static_cast<float>(value));
    }
    return image;
  }

  ImageSize size;

 private:
  const Array& array_;
  int64_t pixel_stride_ = 0;
  int64_t channel_stride_ = 0;
};

// The two inputs on either side of an output's centre.
struct Neighbours {
  int64_t first = 0;
  int64_t second = 0;
  float share = 0;  // Of the second.
};

std::vector<Neighbours> find_neighbours(int inputs, int outputs) {
  const float step = static_cast<float>(inputs) / static_cast<float>(outputs);
  std::vector<Neighbours> all(outputs);
  for (int output = 0; output < outputs; ++output) {
    const float centre = std::max(0.0F, step * (static_cast<float>(output) + 0.5F) - 0.5F);
    const int first = std::min(static_cast<int>(centre), inputs - 1);
    all[output] = {first, std::min(first + 1, inputs - 1), centre - static_cast<float>(first)};
  }
  return all;
}

// As PyTorch does, without antialiasing.
std::vector<float> interpolate(const Frame& frame, ImageSize size) {
  const std::vector<Neighbours> columns = find_neighbours(frame.size.width, size.width);
  std::vector<float> levels;
  levels.reserve(size.pixels() * kChannels);
  for (const Neighbours& row : find_neighbours(frame.size.height, size.height)) {
    for (const Neighbours& column : columns) {
      for (int channel = 0; channel < kChannels; ++channel) {
        const auto along = [&](int64_t line) {
          const int64_t start = line * frame.size.width;
          return (1 - column.share) * frame.level(start + column.first, channel) +
                 column.share * frame.level(start + column.second, channel);
        };
        levels.push_back((1 - row.share) * along(row.first) + row.share * along(row.second));
      }
    }
  }
  return levels;
}

std::vector<float> resample_bytes(const Frame& frame, ImageSize size) {
  const Image image = resize_bilinear(frame.bytes(), size);
  std::vector<float> levels(image.values.size());
  std::ranges::transform(image.values, levels.begin(),
                         [](uint8_t value) { return static_cast<float>(value) / 255; });
  return levels;
}

}  // namespace

void letterbox(const Observation& observation, const std::string& key, Conventions conventions,
               int side, std::span<float> square) {
  const Frame frame(observation.array(key), key);
  // The references divide in doubles and truncate, so the longer side can come out a pixel short.
  const double ratio = std::max(frame.size.width, frame.size.height) / static_cast<double>(side);
  const ImageSize size{.width = static_cast<int>(frame.size.width / ratio),
                       .height = static_cast<int>(frame.size.height / ratio)};
  if (size.pixels() == 0) {
    fail("{} is {} by {}, which is too thin for an image", printable(key), frame.size.width,
         frame.size.height);
  }
  const std::vector<float> levels =
      conventions == Conventions::openpi ? resample_bytes(frame, size) : interpolate(frame, size);

  std::ranges::fill(square, conventions == Conventions::early_lerobot ? -3.0F : -1.0F);
  const ptrdiff_t top = (side - size.height) / 2;
  const ptrdiff_t left = (side - size.width) / 2;
  const ptrdiff_t line_values = ptrdiff_t{size.width} * kChannels;
  for (int row = 0; row < size.height; ++row) {
    std::ranges::transform(std::span(levels).subspan(row * line_values, line_values),
                           square.begin() + ((top + row) * side + left) * kChannels,
                           [](float level) { return 2 * level - 1; });
  }
}

}  // namespace sloop
