#include "media/audio/decoder.h"

#include <sndfile.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "media/program.h"

namespace sloop {
namespace {

struct ContainerMark {
  size_t offset;
  std::string_view bytes;
  std::string_view demuxer;
};

// What libsndfile does not read.
constexpr auto kFfmpegContainers = std::to_array<ContainerMark>({
    {4, "ftyp", "mov"},                   // M4A, MP4, MOV, 3GP
    {0, "\x1A\x45\xDF\xA3", "matroska"},  // WebM too
    {0, "\xFF\xF1", "aac"},
    {0, "\xFF\xF9", "aac"},
    {0, "#!AMR", "amr"},
    {0, "\x30\x26\xB2\x75", "asf"},  // WMA
    {0, "caff", "caf"},              // It mostly holds AAC.
    {8, "AVI ", "avi"},
});

std::string bytes_at(const Descriptor& file, size_t offset, size_t count) {
  std::string bytes(count, '\0');
  const ssize_t size = pread(file.number(), bytes.data(), count, static_cast<off_t>(offset));
  bytes.resize(size < 0 ? 0 : size);
  return bytes;
}

// libsndfile takes a WAV file for as long as it is, whatever its header says.
void refuse_cut_wav(const Descriptor& file) {
  // A recorder that cannot go back to its header writes a size near 2 or 4 GB there.
  constexpr uint32_t kLeastPlaceholder = 0x7F000000;
  constexpr uint32_t kSlack = 64;  // Some writers miscount the header, or a byte of padding.
  const std::string header = bytes_at(file, 0, 8);
  if (header.size() < 8 || !header.starts_with("RIFF")) {
    return;
  }
  uint32_t stated = 0;
  std::memcpy(&stated, &header[4], sizeof(stated));
  if (stated > kSlack && stated < kLeastPlaceholder && bytes_at(file, stated - kSlack, 1).empty()) {
    fail("the file is damaged: it ends before the {} bytes that its header states", stated + 8);
  }
}

class LibraryDecoder final : public AudioDecoder {
 public:
  explicit LibraryDecoder(Descriptor file)
      : file_(std::move(file)),
        sound_(sf_open_fd(file_.number(), SFM_READ, &header_, SF_FALSE), sf_close) {
    if (!sound_) {
      fail("the file is damaged, or is not audio in WAV, FLAC, MP3, Ogg, M4A, WebM or the like");
    }
    format_ = {.rate = header_.samplerate, .channels = header_.channels};
    if (header_.frames != SF_COUNT_MAX) {
      format_.seconds = static_cast<double>(header_.frames) / header_.samplerate;
    }
  }

  [[nodiscard]] const AudioFormat& format() const override { return format_; }

  size_t read(std::span<float> samples) override {
    const sf_count_t frames =
        sf_readf_float(sound_.get(), samples.data(), std::ssize(samples) / format_.channels);
    frames_read_ += frames;
    if (sf_error(sound_.get()) != SF_ERR_NO_ERROR) {
      fail("the file is damaged: {}", sf_strerror(sound_.get()));
    }
    const bool is_exact = (header_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
    if (frames == 0 && is_exact && format_.seconds && frames_read_ < header_.frames) {
      fail("the file is damaged: it ends before the {:.1f} s that its header states",
           *format_.seconds);
    }
    return frames;
  }

 private:
  Descriptor file_;
  SF_INFO header_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> sound_;
  AudioFormat format_;
  sf_count_t frames_read_ = 0;
};

class FfmpegDecoder final : public AudioDecoder {
 public:
  FfmpegDecoder(Descriptor file, std::string_view demuxer)
      : file_(std::move(file)), demuxer_(demuxer) {
    const Command probe = ffmpeg_command(
        "ffprobe", demuxer,
        {"-select_streams", "a:0", "-show_entries", "stream=sample_rate,channels:format=duration"});
    const std::string facts = ProgramRun(probe, file_).read_all();
    const auto number = [&](const std::string& key) {
      const size_t place = facts.find('\n' + key + '=');
      return place == std::string::npos ? 0 : std::strtod(&facts[place + key.size() + 2], nullptr);
    };
    format_ = {.rate = static_cast<int>(number("sample_rate")),
               .channels = static_cast<int>(number("channels"))};
    if (format_.channels == 0) {
      fail("the file has no sound track");
    }
    if (const double seconds = number("duration"); seconds > 0) {
      format_.seconds = seconds;
    }
  }

  [[nodiscard]] const AudioFormat& format() const override { return format_; }

  size_t read(std::span<float> samples) override {
    if (!run_) {
      // The rate and the channels are named since a stream may change them midway.
      run_.emplace(ffmpeg_command("ffmpeg", demuxer_,
                                  {"-map", "0:a:0", "-ar", std::to_string(format_.rate), "-ac",
                                   std::to_string(format_.channels), "-f", "f32le", "-"}),
                   file_);
    }
    return run_->read(std::as_writable_bytes(samples)) / (sizeof(float) * format_.channels);
  }

 private:
  Descriptor file_;
  std::string_view demuxer_;
  AudioFormat format_;
  std::optional<ProgramRun> run_;
};

}  // namespace

std::unique_ptr<AudioDecoder> open_audio_decoder(Descriptor file) {
  if (bytes_at(file, 0, 1).empty()) {
    fail("the file is empty");
  }
  for (const ContainerMark& mark : kFfmpegContainers) {
    if (bytes_at(file, mark.offset, mark.bytes.size()) == mark.bytes) {
      return std::make_unique<FfmpegDecoder>(std::move(file), mark.demuxer);
    }
  }
  refuse_cut_wav(file);
  return std::make_unique<LibraryDecoder>(std::move(file));
}

}  // namespace sloop
