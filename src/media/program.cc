#include "media/program.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "media/image.h"

namespace sloop {
namespace {

constexpr size_t kPipeBytes = size_t{1} << 16;

// It is no Error, since the file is not at fault.
[[noreturn]] void fail_in_system(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

// `streams` become its standard input, output and error.
pid_t start_program(Command& command, const std::array<int, 3>& streams) {
  std::vector<char*> words(command.words.size() + 1);
  std::ranges::transform(command.words, words.begin(),
                         [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(streams); ++stream) {
    posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);
  }
  // Or a client's socket would stay open for as long as the program runs.
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  // In a group of its own, it outlasts the signal after which a server finishes its requests.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  pid_t process = 0;
  const int error = posix_spawnp(&process, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) {
    fail("this format needs the program {} (Debian's package {}), which is not installed", words[0],
         command.package);
  }
  if (error != 0) {
    fail_in_system(error, "cannot start " + command.words[0]);
  }
  return process;
}

int wait_for_exit(pid_t process) {
  int status = 0;
  while (waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

// Without the file's name, or a tag such as "[aac @ 0x5581] ".
std::string first_complaint(const Descriptor& complaints) {
  std::array<char, 256> start{};
  const ssize_t size = pread(complaints.number(), start.data(), start.size(), 0);
  std::string_view line(start.data(), std::max<ssize_t>(size, 0));
  line = line.substr(0, line.find('\n'));
  if (line.starts_with('[') || line.starts_with(kProgramInput)) {
    const size_t end = line.find(line.starts_with('[') ? "] " : ": ");
    line.remove_prefix(end == std::string_view::npos ? 0 : end + 2);
  }
  return printable(line);
}

}  // namespace

Descriptor memory_file(std::string_view bytes) {
  Descriptor file(memfd_create("media", MFD_CLOEXEC));
  if (!file.is_open() || !file.write_all(std::as_bytes(std::span(bytes))) ||
      lseek(file.number(), 0, SEEK_SET) != 0) {
    fail_in_system(errno, "cannot make a file in memory");
  }
  return file;
}

Command ffmpeg_command(const std::string& program, std::string_view formats,
                       const std::vector<std::string>& output_options) {
  std::vector<std::string> words = {program, "-loglevel", "error"};
  if (program == "ffmpeg") {
    words.insert(words.end(), {"-nostdin", "-xerror"});
  }
  words.insert(words.end(), {"-max_pixels", std::to_string(kMaxImagePixels)});
  words.insert(words.end(), {"-protocol_whitelist", "file"});
  words.insert(words.end(), {"-format_whitelist", std::string(formats), "-i", kProgramInput});
  words.insert(words.end(), output_options.begin(), output_options.end());
  return {words, "ffmpeg"};
}

ProgramRun::ProgramRun(Command command, const Descriptor& input)
    : name_(command.words.front()), complaints_(memory_file("")), buffer_(kPipeBytes, '\0') {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    fail_in_system(errno, "cannot make a pipe");
  }
  output_.emplace(ends[0]);
  const Descriptor writing_end(ends[1]);
  process_ = start_program(command, {input.number(), writing_end.number(), complaints_.number()});
}

ProgramRun::~ProgramRun() {
  if (process_ != 0) {
    kill(process_, SIGKILL);
    wait_for_exit(process_);
  }
}

bool ProgramRun::refill() {
  using std::chrono::steady_clock;
  while (unread_.empty() && process_ != 0) {
    pollfd readable{.fd = output_->number(), .events = POLLIN};
    const auto start = steady_clock::now();
    const int ready = poll(&readable, 1, static_cast<int>(patience_.count()));
    patience_ -= std::chrono::round<std::chrono::milliseconds>(steady_clock::now() - start);
    if (ready == 0 || patience_.count() < 0) {
      fail("{} takes too long to decode the file", name_);
    }
    const ssize_t count = ready < 0 ? -1 : ::read(readable.fd, buffer_.data(), buffer_.size());
    if (count > 0) {
      unread_ = std::string_view(buffer_).substr(0, count);
    } else if (count < 0 && errno != EINTR) {
      fail_in_system(errno, "cannot read from " + name_);
    } else if (count == 0 && wait_for_exit(std::exchange(process_, 0)) != 0) {
      fail("the file is damaged, or of a kind that {} cannot read: {}", name_,
           first_complaint(complaints_));
    }
  }
  return !unread_.empty();
}

size_t ProgramRun::read(std::span<std::byte> bytes) {
  size_t filled = 0;
  while (filled < bytes.size() && refill()) {
    const size_t count = std::min(unread_.size(), bytes.size() - filled);
    std::memcpy(&bytes[filled], unread_.data(), count);
    unread_.remove_prefix(count);
    filled += count;
  }
  return filled;
}

std::optional<std::string> ProgramRun::read_line() {
  std::string line;
  while (refill()) {
    const size_t end = unread_.find('\n');
    line += unread_.substr(0, end);
    if (end != std::string_view::npos) {
      unread_.remove_prefix(end + 1);
      return line;
    }
    unread_ = {};
  }
  return std::nullopt;
}

std::string ProgramRun::read_all() {
  std::string output;
  while (refill()) {
    output += std::exchange(unread_, {});
  }
  return output;
}

}  // namespace sloop
