#include "media/image/codecs.h"

namespace sloop {

// The block is a TIFF file: a byte order, the offset of a directory, and there entries of 12 bytes.
int read_exif_orientation(std::string_view exif) {
  constexpr std::string_view kLabel("Exif\0\0", 6);
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr size_t kEntryBytes = 12;
  if (exif.starts_with(kLabel)) {
    exif.remove_prefix(kLabel.size());
  }
  const bool little_endian = exif.starts_with("II");
  const auto number = [&](size_t offset, size_t size) {
    uint32_t value = 0;
    for (size_t index = 0; index < size && offset + size <= exif.size(); ++index) {
      const size_t place = offset + (little_endian ? size - 1 - index : index);
      value = value << 8 | static_cast<uint8_t>(exif[place]);
    }
    return value;
  };

  const size_t directory = number(4, 4);
  for (size_t index = 0; index < number(directory, 2); ++index) {
    const size_t entry = directory + 2 + index * kEntryBytes;
    if (number(entry, 2) == kOrientationTag) {
      constexpr uint32_t kLongType = 4;
      const uint32_t orientation = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
      return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : kUpright;
    }
  }
  return kUpright;
}

}  // namespace sloop
