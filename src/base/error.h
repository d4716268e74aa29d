#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace sloop {

// A failure whose message is fit for the user: one line that names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace sloop
