#include "server/form.h"

#include <algorithm>
#include <charconv>

#include "base/ascii.h"
#include "base/printable.h"
#include "server/api_error.h"
#include "text/utf8.h"

namespace sloop::server {
namespace {

constexpr size_t kMostFormParts = 64;
constexpr size_t kMostPartHeaderBytes = 8192;
constexpr size_t kMostBoundaryBytes = 200;
constexpr size_t kMostFormTextBytes = size_t{1} << 16;

// Of a header such as `form-data; name="file"; filename=a.wav`. Empty if it is absent.
std::string header_parameter(std::string_view header, std::string_view wanted) {
  const auto skip = [&](size_t count) { header.remove_prefix(std::min(count, header.size())); };
  for (skip(header.find(';')); !header.empty(); skip(header.find(';'))) {
    skip(header.find_first_not_of("; \t"));
    const std::string key = lower_case(header.substr(0, header.find_first_of("=;")));
    skip(key.size());
    skip(header.starts_with('=') ? 1 : 0);
    const bool is_quoted = header.starts_with('"');
    skip(is_quoted ? 1 : 0);
    const std::string_view value = header.substr(0, header.find_first_of(is_quoted ? "\"" : "; "));
    if (key == wanted) {
      return std::string(value);
    }
    skip(value.size());
  }
  return "";
}

[[noreturn]] void refuse_form(std::string_view complaint) {
  throw ApiError(400,
                 fmt::format("the body is not well-formed multipart/form-data: {}", complaint));
}

// `text` starts with the end of the boundary's line.
Form::Part read_form_part(std::string_view text) {
  constexpr std::string_view kBlankLine = "\r\n\r\n";
  const size_t blank = text.substr(0, kMostPartHeaderBytes).find(kBlankLine);
  const size_t start = blank == std::string_view::npos
                           ? blank
                           : lower_case(text.substr(0, blank)).find("\r\ncontent-disposition:");
  if (start == std::string::npos) {
    refuse_form("a part has no Content-Disposition header");
  }
  const std::string_view header = text.substr(start, text.find("\r\n", start + 1) - start);
  const std::string name = header_parameter(header, "name");
  return {.name = name.substr(0, name.find("[]")),
          .file_name = header_parameter(header, "filename"),
          .value = text.substr(blank + kBlankLine.size())};
}

}  // namespace

Form::Form(const Request& request) {
  const std::string_view type = request.header("content-type");
  if (!lower_case(type).starts_with("multipart/form-data")) {
    throw ApiError(
        400, fmt::format("{} takes multipart/form-data, as from curl -F file=@NAME", request.path));
  }
  const std::string boundary = header_parameter(type, "boundary");
  if (boundary.empty() || boundary.size() > kMostBoundaryBytes) {
    refuse_form("its Content-Type names no usable boundary");
  }
  const std::string delimiter = "\r\n--" + boundary;
  std::string_view rest = request.body;
  const auto take_until = [&](std::string_view mark) {
    const size_t place = rest.find(mark);
    if (place == std::string_view::npos) {
      refuse_form("it ends before its last boundary");
    }
    const std::string_view taken = rest.substr(0, place);
    rest.remove_prefix(place + mark.size());
    return taken;
  };
  take_until(std::string_view(delimiter).substr(2));
  while (!rest.starts_with("--")) {
    if (parts_.size() == kMostFormParts) {
      refuse_form(fmt::format("it has more than {} parts", kMostFormParts));
    }
    parts_.push_back(read_form_part(take_until(delimiter)));
  }
}

const Form::Part* Form::find(std::string_view name) const {
  if (std::ranges::count(parts_, name, &Part::name) > 1) {
    refuse(name, "must be given only once");
  }
  const auto found = std::ranges::find(parts_, name, &Part::name);
  return found == parts_.end() ? nullptr : &*found;
}

std::string Form::text(std::string_view name, std::string_view fallback) const {
  const Part* part = find(name);
  const std::string_view value = part == nullptr || part->value.empty() ? fallback : part->value;
  if (value.size() > kMostFormTextBytes || !is_utf8(value)) {
    refuse(name, fmt::format("must be UTF-8 text of at most {} bytes", kMostFormTextBytes));
  }
  return std::string(value);
}

bool Form::flag(std::string_view name) const {
  const std::string value = lower_case(text(name, "false"));
  if (value != "true" && value != "1" && value != "false" && value != "0") {
    refuse(name, fmt::format("must be true or false, not {}", printable(value)));
  }
  return value == "true" || value == "1";
}

std::optional<double> Form::number(std::string_view name, double least, double most) const {
  const std::string value = text(name);
  if (value.empty()) {
    return std::nullopt;
  }
  double parsed = 0;
  const char* end = value.data() + value.size();
  const std::from_chars_result result = std::from_chars(value.data(), end, parsed);
  if (result.ec != std::errc() || result.ptr != end || !(parsed >= least && parsed <= most)) {
    refuse(name,
           fmt::format("must be a number from {} to {}, not {}", least, most, printable(value)));
  }
  return parsed;
}

void Form::refuse(std::string_view name, std::string_view complaint) {
  throw ApiError(400, fmt::format("{} {}", name, complaint), std::string(name));
}

}  // namespace sloop::server
