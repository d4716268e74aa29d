#pragma once

// Formats without a small library are decoded by a program, such as ffmpeg. That keeps their many
// codecs out of this process, and optional.

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"

namespace sloop {

// Where a program finds its input. It can seek there.
inline constexpr const char* kProgramInput = "/dev/stdin";

// A file that has no name, and goes with its descriptor.
Descriptor memory_file(std::string_view bytes);

struct Command {
  std::vector<std::string> words;  // The first is looked for on the PATH.
  std::string_view package;        // Debian's, for the message if it is missing.
};

// A call of ffmpeg or ffprobe that opens kProgramInput as one of `formats`, which have commas
// between them. Playlists must not be among those, since they name other files.
Command ffmpeg_command(const std::string& program, std::string_view formats,
                       const std::vector<std::string>& output_options);

// One run of a program on one file. The program does not outlive it.
class ProgramRun {
 public:
  // `input` is a regular file.
  ProgramRun(Command command, const Descriptor& input);
  ProgramRun(const ProgramRun&) = delete;
  ProgramRun& operator=(const ProgramRun&) = delete;
  ~ProgramRun();

  // Fills `bytes` from its output, and returns fewer only at the end. Fails there, with the
  // program's first complaint, if it has failed; and if all the waiting for it grows too long.
  size_t read(std::span<std::byte> bytes);
  // Without its newline. Nothing at the end.
  std::optional<std::string> read_line();
  std::string read_all();

 private:
  // False at the end.
  bool refill();

  std::string name_;
  std::optional<Descriptor> output_;
  Descriptor complaints_;
  pid_t process_ = 0;  // 0 once it has ended.
  std::string buffer_;
  std::string_view unread_;
  std::chrono::milliseconds patience_ = std::chrono::minutes(10);
};

}  // namespace sloop
