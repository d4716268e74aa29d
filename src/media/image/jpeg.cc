#include <array>
#include <csetjmp>
#include <cstdio>

// It needs <cstdio> first.
#include <jerror.h>
#include <jpeglib.h>

#include "base/error.h"
#include "media/image/codecs.h"

namespace sloop {
namespace {

// Each scan of a progressive file is a pass over the whole image, and may take only a few bytes.
constexpr int kMaxJpegScans = 100;
constexpr int kExifMarker = JPEG_APP0 + 1;

// libjpeg leaves a failed call by longjmp. So all that must be destroyed is a member.
class JpegReader {
 public:
  JpegReader() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = judge_warning;
    progress_.progress_monitor = count_scans;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&state_); }

  StoredImage read(std::string_view file) {
    if (setjmp(failure_) != 0) {
      fail("the JPEG file is damaged: {}", message_.data());
    }
    jpeg_create_decompress(&state_);
    state_.progress = &progress_;
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_save_markers(&state_, kExifMarker, 0xFFFF);
    jpeg_read_header(&state_, TRUE);
    stored_.image.size = checked_size(state_.image_width, state_.image_height);
    read_orientation();
    read_pixels();
    return std::move(stored_);
  }

 private:
  static JpegReader& of(j_common_ptr state) {
    return *static_cast<JpegReader*>(state->client_data);
  }

  [[noreturn]] static void stop(j_common_ptr state) {
    state->err->format_message(state, of(state).message_.data());
    std::longjmp(of(state).failure_, 1);
  }

  // libjpeg fills what is lost with grey, and only warns. Its other warnings are of oddities that
  // cameras really write, such as a missing end marker.
  static void judge_warning(j_common_ptr state, int level) {
    const int code = state->err->msg_code;
    const bool scans_missing = code == JWRN_JPEG_EOF && of(state).state_.progressive_mode != 0;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                      code == JWRN_MUST_RESYNC || scans_missing)) {
      stop(state);
    }
  }

  static void count_scans(j_common_ptr state) {
    JpegReader& reader = of(state);
    if (reader.state_.input_scan_number > kMaxJpegScans) {
      std::snprintf(reader.message_.data(), reader.message_.size(), "it has more than %d scans",
                    kMaxJpegScans);
      std::longjmp(reader.failure_, 1);
    }
  }

  void read_orientation() {
    for (jpeg_saved_marker_ptr marker = state_.marker_list; marker; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with("Exif")) {
        stored_.orientation = read_exif_orientation(data);
        return;
      }
    }
  }

  void read_pixels() {
    const bool inks = state_.num_components == 4;
    state_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&state_);
    const size_t width = state_.output_width;
    stored_.image.values.resize(stored_.image.size.pixels() * Image::kChannels);
    inks_.resize(inks ? 4 * width : 0);
    while (state_.output_scanline < state_.output_height) {
      uint8_t* row = &stored_.image.values[state_.output_scanline * width * Image::kChannels];
      JSAMPROW target = inks ? inks_.data() : row;
      jpeg_read_scanlines(&state_, &target, 1);
      // As Adobe's programs store them, 255 is no ink.
      for (size_t pixel = 0; pixel < inks_.size(); pixel += 4) {
        for (int channel = 0; channel < Image::kChannels; ++channel) {
          *row++ = static_cast<uint8_t>((inks_[pixel + channel] * inks_[pixel + 3] + 127) / 255);
        }
      }
    }
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf failure_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  std::vector<uint8_t> inks_;  // One row.
  StoredImage stored_;
};

}  // namespace

StoredImage decode_jpeg(std::string_view file) {
  return JpegReader().read(file);
}

}  // namespace sloop
