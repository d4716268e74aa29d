#include "base/json_file.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace sloop {

// A pass of its own, because the parser's depth callback takes quadratic time on long objects.
void check_json_depth(std::string_view text, std::string_view origin) {
  int depth = 0;
  bool in_string = false;
  for (size_t index = 0; index < text.size(); ++index) {
    const char character = text[index];
    if (character == '"') {
      in_string = !in_string;
    } else if (in_string) {
      index += character == '\\' ? 1 : 0;
    } else if (character == '[' || character == '{') {
      ++depth;
    } else if (character == ']' || character == '}') {
      --depth;
    }
    if (depth > kMaxJsonDepth) {
      fail("{} nests deeper than the limit of {} levels", origin, kMaxJsonDepth);
    }
  }
}

nlohmann::json parse_json(std::string_view text, std::string_view origin) {
  check_json_depth(text, origin);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // The library's message opens with its error code and ends by quoting input of any length.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);
    fail("{} is not valid JSON: {:.200}", origin, reason.substr(0, reason.find("; last read")));
  }
}

nlohmann::json parse_python_json(std::string_view text, std::string_view origin) {
  std::string respelled;
  size_t copied = 0;
  bool in_string = false;
  for (size_t index = 0; index < text.size(); ++index) {
    if (text[index] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      index += text[index] == '\\' ? 1 : 0;
    } else {
      for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
        if (index >= copied && text.substr(index).starts_with(word)) {
          respelled +=
              fmt::format(R"({}{{"__float__":"{}"}})", text.substr(copied, index - copied), word);
          copied = index + word.size();
        }
      }
    }
  }
  return parse_json(copied == 0 ? text : respelled.append(text.substr(copied)), origin);
}

nlohmann::json read_json_file(const std::filesystem::path& path, size_t max_bytes) {
  return parse_python_json(read_text_file(path, max_bytes), path.string());
}

}  // namespace sloop
