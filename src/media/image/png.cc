#include <png.h>

#include <csetjmp>
#include <cstring>
#include <new>
#include <string>

#include "base/error.h"
#include "media/image/codecs.h"

namespace sloop {
namespace {

// libpng leaves a failed call by longjmp. So all that must be destroyed is a member.
class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : rest_(file),
        state_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, ignore)),
        info_(png_create_info_struct(state_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&state_, &info_, nullptr); }

  StoredImage read() {
    if (info_ == nullptr) {
      throw std::bad_alloc();
    }
    if (setjmp(png_jmpbuf(state_)) != 0) {
      fail("the PNG file is damaged: {}", message_);
    }
    png_set_read_fn(state_, this, supply);
    // Texts and profiles are of no use here, and may unpack to any size.
    png_set_keep_unknown_chunks(state_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(state_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(state_, info_);
    stored_.image.size =
        checked_size(png_get_image_width(state_, info_), png_get_image_height(state_, info_));
    read_pixels();
    read_orientation();
    return std::move(stored_);
  }

 private:
  [[noreturn]] static void stop(png_structp state, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(state))->message_ = message;
    png_longjmp(state, 1);
  }

  static void ignore(png_structp /*state*/, png_const_charp /*warning*/) {}

  static void supply(png_structp state, png_bytep destination, size_t size) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(state))->rest_;
    if (size > rest.size()) {
      png_error(state, "it is cut short");
    }
    std::memcpy(destination, rest.data(), size);
    rest.remove_prefix(size);
  }

  void read_pixels() {
    png_set_expand(state_);
    png_set_scale_16(state_);
    png_set_gray_to_rgb(state_);
    const int passes = png_set_interlace_handling(state_);
    png_read_update_info(state_, info_);

    Image& image = stored_.image;
    const size_t row_bytes = png_get_rowbytes(state_, info_);
    image.values.resize(row_bytes * image.size.height);
    for (int pass = 0; pass < passes; ++pass) {
      for (int row = 0; row < image.size.height; ++row) {
        png_read_row(state_, &image.values[row * row_bytes], nullptr);
      }
    }
    if (png_get_channels(state_, info_) > Image::kChannels) {
      lay_over_white(image.values.data(), image.size.pixels(), image.values.data());
      image.values.resize(image.size.pixels() * Image::kChannels);
    }
  }

  void read_orientation() {
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(state_, info_, &size, &exif) != 0) {
      stored_.orientation = read_exif_orientation({reinterpret_cast<const char*>(exif), size});
    }
  }

  std::string_view rest_;
  std::string message_;
  png_structp state_;
  png_infop info_;
  StoredImage stored_;
};

}  // namespace

StoredImage decode_png(std::string_view file) {
  return PngReader(file).read();
}

}  // namespace sloop
