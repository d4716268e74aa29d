#include "cli/console/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text_file.h"
#include "cli/console/listener.h"

namespace sloop::cli {
namespace {

constexpr size_t kMaxInputBytes = size_t{256} << 20;

std::string read_input_through(int last) {
  std::string text;
  for (int byte = getchar_unlocked(); byte != EOF; byte = getchar_unlocked()) {
    if (text.size() == kMaxInputBytes) {
      fail("stdin is larger than the limit of {} MiB", kMaxInputBytes >> 20);
    }
    text.push_back(static_cast<char>(byte));
    if (byte == last) {
      break;
    }
  }
  if (std::ferror(stdin) != 0) {
    fail("cannot read stdin: {}", last_system_error());
  }
  return text;
}

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written < 0 && errno != EINTR) {
      return false;
    }
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return true;
}

int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string read_input() {
  return read_input_through(EOF);
}

std::optional<std::string> read_input_line() {
  std::string line = read_input_through('\n');
  if (line.empty()) {
    return std::nullopt;
  }
  line.erase(line.find_last_not_of("\r\n") + 1);
  return without_byte_order_mark(std::move(line));
}

std::string without_byte_order_mark(std::string text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  text.erase(0, text.starts_with(kMark) ? kMark.size() : 0);
  return text;
}

std::string name_of_input(const std::string& path) {
  return path == "-" ? "stdin" : path;
}

std::string read_file_or_input(const std::string& path) {
  return path == "-" ? without_byte_order_mark(read_input()) : read_text_file(path);
}

std::string read_corpus(const std::string& path) {
  return boost::replace_all_copy(read_file_or_input(path), "\r\n", "\n");
}

void write_result(std::string_view text) {
  if (write_all(STDOUT_FILENO, text)) {
    return;
  }
  if (errno == EPIPE) {
    throw OutputClosed();
  }
  fail("cannot write to stdout: {}", last_system_error());
}

void write_aside(std::string_view text) {
  write_all(STDERR_FILENO, text);
}

void write_notice(std::string_view text) {
  if (console_listener != nullptr) {
    return console_listener->notice(text);
  }
  std::string line(text);
  std::ranges::replace_if(line, [](unsigned char letter) { return std::iscntrl(letter); }, ' ');
  write_aside(line + '\n');
}

ProgressBar::ProgressBar(bool enabled) : enabled_(enabled && isatty(STDERR_FILENO) != 0) {}

void ProgressBar::show(std::string_view label, double fraction) {
  constexpr int kCells = 20;
  if (console_listener != nullptr) {
    console_listener->progress();
  }
  const auto now = std::chrono::steady_clock::now();
  if (!enabled_ || (visible_ && now - drawn_at_ < std::chrono::milliseconds(100))) {
    return;
  }
  fraction = std::clamp(fraction, 0.0, 1.0);
  const std::string filled(static_cast<size_t>(fraction * kCells), '#');
  const std::string line =
      fmt::format("[{:<{}}] {:3.0f}% {}", filled, kCells, fraction * 100, label);
  // A line that wraps could not be erased.
  write_aside(fmt::format("\r{:.{}}\033[K", line, terminal_columns() - 1));
  visible_ = true;
  drawn_at_ = now;
}

void ProgressBar::erase() {
  if (visible_) {
    write_aside("\r\033[K");
    visible_ = false;
  }
}

}  // namespace sloop::cli
