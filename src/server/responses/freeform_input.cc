#include "server/responses/freeform_input.h"

#include <fmt/format.h>

#include <cctype>

#include "base/error.h"
#include "server/fields.h"

namespace sloop::server::responses {
namespace {

constexpr size_t kUnitSize = 6;  // Of \uXXXX.

// Whether `next` is still part of the escape. A high surrogate waits for the unit after it.
bool continues(std::string_view escape, char next) {
  if (escape.size() == kUnitSize) {
    const int digit = std::tolower(static_cast<unsigned char>(escape[3]));
    const bool is_high =
        (escape[2] == 'd' || escape[2] == 'D') &&
        std::string_view("89ab").find(static_cast<char>(digit)) != std::string::npos;
    return is_high && next == '\\';
  }
  const size_t last = escape.size() % kUnitSize;
  return last == 1 || (last > 1 && escape[escape.size() - last + 1] == 'u');
}

std::string unescape(const std::string& escape) {
  try {
    return *Field::parse(fmt::format(R"({{"": "{}"}})", escape), "an escape")[""].text();
  } catch (const Error&) {
    return escape;
  }
}

}  // namespace

std::string FreeformInput::push(std::string_view fragment) {
  std::string text;
  for (const char next : fragment) {
    if (!escape_.empty() && continues(escape_, next)) {
      escape_ += next;
      continue;
    }
    if (!escape_.empty()) {
      text += place_ == Place::in_value ? unescape(escape_) : "";
      escape_.clear();
    }

    if (place_ == Place::done) {
      break;
    }
    if (place_ == Place::between_strings) {
      if (next == '"') {
        place_ = after_colon_ ? Place::in_value : Place::in_key;
      } else if (next == ':' || next == ',' || next == '{') {
        after_colon_ = next == ':';
      }
    } else if (next == '\\') {
      escape_ = next;
    } else if (next == '"') {
      place_ = place_ == Place::in_key ? Place::between_strings : Place::done;
    } else if (place_ == Place::in_value) {
      text += next;
    }
  }
  return text;
}

}  // namespace sloop::server::responses
