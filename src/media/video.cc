#include "media/video.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <map>
#include <sstream>
#include <string>

#include "base/error.h"
#include "media/program.h"

namespace sloop {
namespace {

constexpr std::string_view kVideoFormats = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif";

// What ffprobe says of a video's packets, and then of its stream, in lines of KEY=VALUE.
class Probe {
 public:
  void read(const std::string& line) {
    const size_t sign = line.find('=');
    const std::string key = line.substr(0, sign);
    fields_[key] = line.substr(sign + 1);
    if (key == "flags") {
      count_packet();
    }
  }

  [[nodiscard]] VideoInfo finish() {
    if (frames_ == 0) {
      fail("the file holds no video");
    }
    if (number("width") * number("height") > static_cast<double>(kMaxVideoFramePixels)) {
      fail("the video has frames of {} x {} pixels, and the limit is {} million", fields_["width"],
           fields_["height"], kMaxVideoFramePixels / 1'000'000);
    }
    const VideoInfo info{.frames = frames_, .frames_per_second = frame_rate()};
    if (const double seconds = info.frames / info.frames_per_second; seconds > kMaxVideoSeconds) {
      fail("the video lasts {:.0f} s, and the limit is {} s", seconds, kMaxVideoSeconds);
    }
    return info;
  }

 private:
  void count_packet() {
    if (++packets_ > kMaxVideoFrames) {
      fail("the video has more than the limit of {} frames", kMaxVideoFrames);
    }
    // A phone trims a clip by marking packets to be decoded and discarded.
    if (fields_["flags"].find('D') != std::string::npos) {
      return;
    }
    ++frames_;
    if (fields_["pts_time"] != "N/A") {
      earliest_ = std::min(earliest_, number("pts_time"));
      latest_ = std::max(latest_, number("pts_time"));
    }
  }

  double number(const std::string& key) { return std::strtod(fields_[key].c_str(), nullptr); }

  // The stated rate, unless the time stamps belie it, as they do in browsers' recordings.
  double frame_rate() {
    constexpr double kUnknownRate = 24;
    const std::string& ratio = fields_["avg_frame_rate"];
    const double stated =
        number("avg_frame_rate") / std::strtod(&ratio[ratio.find('/') + 1], nullptr);
    const double measured = latest_ > earliest_ ? (frames_ - 1) / (latest_ - earliest_) : stated;
    const double rate = std::abs(stated / measured - 1) < 0.1 ? stated : measured;
    return std::isfinite(rate) && rate > 0 ? rate : kUnknownRate;
  }

  std::map<std::string, std::string> fields_;  // The latest of each key.
  int packets_ = 0;
  int frames_ = 0;
  double earliest_ = std::numeric_limits<double>::infinity();
  double latest_ = -std::numeric_limits<double>::infinity();
};

// A PPM file is three lines of text, of which the second is its size, and then its pixels.
bool read_frame(ProgramRun& ffmpeg, Image& frame) {
  if (!ffmpeg.read_line()) {
    return false;
  }
  std::istringstream(ffmpeg.read_line().value_or("")) >> frame.size.width >> frame.size.height;
  ffmpeg.read_line();
  frame.values.resize(frame.size.pixels() * Image::kChannels);
  return ffmpeg.read(std::as_writable_bytes(std::span(frame.values))) == frame.values.size();
}

// A balanced sum, since ffmpeg limits the depth of an expression.
std::string frame_selection(std::span<const int> indices) {
  if (indices.size() == 1) {
    return fmt::format("eq(n,{})", indices[0]);
  }
  const size_t half = indices.size() / 2;
  return fmt::format("({}+{})", frame_selection(indices.first(half)),
                     frame_selection(indices.subspan(half)));
}

}  // namespace

VideoInfo probe_video(std::string_view file) {
  // A capital V passes over cover pictures.
  ProgramRun ffprobe(
      ffmpeg_command("ffprobe", kVideoFormats,
                     {"-select_streams", "V:0", "-of", "default=noprint_wrappers=1",
                      "-show_entries", "packet=pts_time,flags:stream=width,height,avg_frame_rate"}),
      memory_file(file));
  Probe probe;
  while (const std::optional<std::string> line = ffprobe.read_line()) {
    probe.read(*line);
  }
  return probe.finish();
}

void decode_frames(std::string_view file, std::span<const int> indices,
                   const std::function<void(const Image&)>& receive) {
  // The chosen frames are put one second apart, at the output's rate, so that none is repeated.
  const std::string filter = fmt::format("select='{}',setpts=N/TB", frame_selection(indices));
  Command command = ffmpeg_command(
      "ffmpeg", kVideoFormats,
      {"-map", "0:V:0", "-vf", filter, "-r", "1", "-frames:v", std::to_string(indices.size()),
       "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"});
  // Or a change of size midway would start the count of frames again.
  command.words.insert(command.words.begin() + 1, {"-reinit_filter", "0"});
  ProgramRun ffmpeg(command, memory_file(file));

  Image frame;
  size_t count = 0;
  for (ImageSize earlier; read_frame(ffmpeg, frame); earlier = frame.size) {
    if (count++ > 0 && frame.size != earlier) {
      fail("the video's frames are not all of one size");
    }
    receive(frame);
  }
  // A few packets may give no frame, such as those before the first key frame.
  if (count > 0 && count + 1 == indices.size()) {
    receive(frame);
  } else if (count != indices.size()) {
    fail("the video is damaged: {} of {} chosen frames can be decoded", count, indices.size());
  }
}

}  // namespace sloop
