#pragma once

// One decoder for each format, and what they share.

#include <cstdint>
#include <string_view>

#include "media/image.h"

namespace sloop {

// EXIF's numbers, from 1 to 8.
inline constexpr int kUpright = 1;

struct StoredImage {
  Image image;
  int orientation = kUpright;
};

StoredImage decode_jpeg(std::string_view file);
StoredImage decode_png(std::string_view file);
StoredImage decode_webp(std::string_view file);  // Of an animation, the first frame.
// These call programs.
StoredImage decode_heif(std::string_view file);
StoredImage decode_with_ffmpeg(std::string_view file);

// Fails if an image of that size is over the limit.
ImageSize checked_size(int64_t width, int64_t height);

// Turns red, green, blue and alpha into the first three over white. `rgb` may be `rgba`.
void lay_over_white(const uint8_t* rgba, int64_t pixels, uint8_t* rgb);

// Upright if the block has none, or is damaged.
int read_exif_orientation(std::string_view exif);

}  // namespace sloop
