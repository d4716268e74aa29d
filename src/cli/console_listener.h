#pragma once

#include <functional>
#include <string_view>

namespace sloop::cli {

// For a program that embeds the loading code, and owns stderr and Ctrl-C itself.
struct ConsoleListener {
  std::function<void(std::string_view)> notice;  // In place of stderr.
  // At each step of a download or a load, which it may end by throwing.
  std::function<void()> progress;
};

// Null: there is none on this thread.
inline thread_local const ConsoleListener* console_listener = nullptr;

}  // namespace sloop::cli
