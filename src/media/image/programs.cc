// The formats that another program turns into PNG.

#include <cstdlib>
#include <filesystem>
#include <string>

#include "base/descriptor.h"
#include "base/error.h"
#include "media/image/codecs.h"
#include "media/program.h"
#include "media/source.h"

namespace sloop {
namespace {

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code ignored;
    std::string name = std::filesystem::temp_directory_path(ignored) / "sloop-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      fail("cannot make a temporary folder: {}", last_system_error());
    }
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Each picture and tile of a HEIF file states its size in an "ispe" box of 20 bytes.
void check_heif_sizes(std::string_view file) {
  constexpr std::string_view kBox("\0\0\0\x14ispe\0\0\0\0", 12);
  const auto number = [&](size_t offset) {
    int64_t value = 0;
    for (const char byte : file.substr(offset, 4)) {
      value = value << 8 | static_cast<uint8_t>(byte);
    }
    return value;
  };
  for (size_t box = file.find(kBox); box != std::string_view::npos && box + 20 <= file.size();
       box = file.find(kBox, box + 1)) {
    checked_size(number(box + 12), number(box + 16));
  }
}

}  // namespace

StoredImage decode_heif(std::string_view file) {
  check_heif_sizes(file);
  const TemporaryFolder folder;
  std::filesystem::path png = folder.path() / "image.png";
  ProgramRun({{"heif-convert", kProgramInput, png}, "libheif-examples"}, memory_file(file))
      .read_all();
  if (std::error_code ignored; !exists(png, ignored)) {
    png.replace_filename("image-1.png");  // The first of several.
  }
  // The program has turned it upright, whatever its EXIF still says.
  return {.image = decode_png(read_media_file(png)).image};
}

StoredImage decode_with_ffmpeg(std::string_view file) {
  const Command command =
      ffmpeg_command("ffmpeg", "gif,gif_pipe,bmp_pipe,tiff_pipe",
                     {"-frames:v", "1", "-pix_fmt", "rgba", "-compression_level", "0", "-c:v",
                      "png", "-f", "image2pipe", "-"});
  const std::string png = ProgramRun(command, memory_file(file)).read_all();
  if (png.empty()) {
    fail("the file is damaged: it holds no picture");
  }
  StoredImage stored = decode_png(png);
  if (file.starts_with("II") || file.starts_with("MM")) {
    stored.orientation = read_exif_orientation(file);
  }
  return stored;
}

}  // namespace sloop
