#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace sloop {

// A 200-megapixel phone camera is within this.
inline constexpr int64_t kMaxImagePixels = int64_t{16384} * 12288;

struct ImageSize {
  int width = 0;
  int height = 0;

  [[nodiscard]] int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const ImageSize&) const = default;
};

struct Image {
  static constexpr int kChannels = 3;

  ImageSize size;
  std::vector<uint8_t> values;  // [height, width, red green blue]
};

// The picture as a viewer shows it: upright, and over white where it is transparent. The bytes
// decide the format. Fails for a damaged file, and from its header for one of too many pixels.
Image decode_image(std::string_view file);

// Antialiased, with the same results as Pillow's.
Image resize_bicubic(const Image& image, ImageSize size);
Image resize_bilinear(const Image& image, ImageSize size);
// As OpenCV's INTER_AREA: the same where a side grows, and otherwise within one level.
Image resize_area(const Image& image, ImageSize size);

}  // namespace sloop
