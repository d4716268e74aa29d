#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/utf8.h"

namespace sloop::jinja {
namespace {

constexpr size_t kAbsent = std::string_view::npos;
constexpr size_t kStringOverheadBytes = 128;

bool is_line_break(int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool is_cased(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

// Where the separator stands, at most `limit` times, counted from one side; in ascending order.
std::vector<size_t> find_separators(std::string_view text, std::string_view separator, size_t limit,
                                    Side from) {
  if (from == Side::right) {
    spend_on_characters(text.size());
    std::vector<size_t> found =
        find_separators(std::string(text.rbegin(), text.rend()),
                        std::string(separator.rbegin(), separator.rend()), limit, Side::left);
    std::ranges::reverse(found);
    for (size_t& position : found) {
      position = text.size() - position - separator.size();
    }
    return found;
  }
  std::vector<size_t> found;
  for (size_t position = find_text(text, separator); position != kAbsent && found.size() < limit;
       position = find_text(text, separator, position + separator.size())) {
    found.push_back(position);
  }
  return found;
}

}  // namespace

String::String(MarkedText text)
    : buffer_(std::make_shared<MarkedText>(std::move(text))), size_(buffer_->size()) {
  spend_on_bytes(kStringOverheadBytes);
  check_text_size(size_);
}

String String::as_safe() const {
  String result = *this;
  result.safe_ = true;
  return result;
}

void String::append_to(MarkedText& output, size_t begin, size_t end) const {
  spend_on_bytes(end - begin);
  check_text_size(output.size() + (end - begin));
  output.append(*buffer_, begin, end);
}

String String::slice(size_t begin, size_t end) const {
  if (begin == 0 && end == size_) {
    return *this;
  }
  MarkedText text;
  append_to(text, begin, end);
  String result(std::move(text));
  result.safe_ = safe_;
  return result;
}

String String::operator+(const String& right) const {
  String sum = *this;
  if (!extensible_ || size_ != buffer_->size() || buffer_ == right.buffer_) {
    sum = String();
    append_to(*sum.buffer_);
  }
  right.append_to(*sum.buffer_);
  sum.size_ = sum.buffer_->size();
  sum.extensible_ = true;
  sum.safe_ = false;
  return sum;
}

bool is_space(int32_t code) {
  return is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

size_t skip_spaces(std::string_view text, size_t position) {
  while (position < text.size() && is_space(character_at(text, position).code)) {
    position += character_at(text, position).size;
  }
  return position;
}

size_t skip_spaces_back(std::string_view text, size_t end) {
  while (end > 0 && is_space(character_before(text, end).code)) {
    end -= character_before(text, end).size;
  }
  return end;
}

size_t find_text(std::string_view text, std::string_view needle, size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  const size_t position =
      found != nullptr ? static_cast<const char*>(found) - text.data() : kAbsent;
  spend_on_bytes(std::min(position, text.size()) - from + needle.size());
  return position;
}

size_t count_characters(std::string_view text) {
  spend_on_characters(text.size());
  size_t count = 0;
  for (size_t position = 0; position < text.size(); position += character_at(text, position).size) {
    ++count;
  }
  return count;
}

std::vector<size_t> character_offsets(std::string_view text) {
  spend_on_characters(text.size());
  std::vector<size_t> offsets = {0};
  while (offsets.back() < text.size()) {
    offsets.push_back(offsets.back() + character_at(text, offsets.back()).size);
  }
  return offsets;
}

String strip(const String& text, Side side, std::optional<std::string_view> characters) {
  const std::string_view bytes = text.view();
  const auto goes = [&](size_t position, Character character) {
    spend(1);
    return characters ? find_text(*characters, bytes.substr(position, character.size)) != kAbsent
                      : is_space(character.code);
  };
  size_t begin = 0;
  size_t end = bytes.size();
  while (side != Side::right && begin < end && goes(begin, character_at(bytes, begin))) {
    begin += character_at(bytes, begin).size;
  }
  while (side != Side::left && begin < end) {
    const Character last = character_before(bytes.substr(begin), end - begin);
    if (!goes(end - last.size, last)) {
      break;
    }
    end -= last.size;
  }
  return text.slice(begin, end);
}

std::vector<String> split(const String& text, std::string_view separator, int64_t limit,
                          Side from) {
  if (separator.empty()) {
    fail("cannot split at an empty separator");
  }
  std::vector<String> parts;
  size_t begin = 0;
  for (const size_t position : find_separators(text.view(), separator, limit, from)) {
    parts.push_back(text.slice(begin, position));
    begin = position + separator.size();
  }
  parts.push_back(text.slice(begin, text.size()));
  return parts;
}

std::vector<String> split_at_spaces(const String& text, int64_t limit) {
  const std::string_view bytes = text.view();
  spend_on_characters(bytes.size());
  std::vector<String> parts;
  for (size_t begin = skip_spaces(bytes, 0); begin < bytes.size();) {
    size_t end = std::ssize(parts) == limit ? bytes.size() : begin;
    while (end < bytes.size() && !is_space(character_at(bytes, end).code)) {
      end += character_at(bytes, end).size;
    }
    parts.push_back(text.slice(begin, end));
    begin = skip_spaces(bytes, end);
  }
  return parts;
}

std::vector<String> split_lines(const String& text, bool keep_ends) {
  const std::string_view bytes = text.view();
  spend_on_characters(bytes.size());
  std::vector<String> lines;
  size_t begin = 0;
  for (size_t position = 0; position < bytes.size();) {
    const Character character = character_at(bytes, position);
    const size_t next = position + (bytes.substr(position, 2) == "\r\n" ? 2 : character.size);
    if (is_line_break(character.code)) {
      lines.push_back(text.slice(begin, keep_ends ? next : position));
      begin = next;
    }
    position = next;
  }
  if (begin < bytes.size()) {
    lines.push_back(text.slice(begin, bytes.size()));
  }
  return lines;
}

String replace(const String& text, std::string_view old, const String& fresh, int64_t limit) {
  std::vector<size_t> places = old.empty() ? character_offsets(text.view())
                                           : find_separators(text.view(), old, limit, Side::left);
  places.resize(std::min<size_t>(places.size(), limit));
  MarkedText result;
  size_t begin = 0;
  for (const size_t position : places) {
    text.append_to(result, begin, position);
    fresh.append_to(result);
    begin = position + old.size();
  }
  text.append_to(result, begin, text.size());
  return String(std::move(result));
}

String repeat(const String& text, int64_t count) {
  MarkedText result;
  for (String power = text; count > 0; count /= 2) {
    if (count % 2 == 1) {
      power.append_to(result);
    }
    if (count > 1) {
      MarkedText doubled;
      power.append_to(doubled);
      power.append_to(doubled);
      power = String(std::move(doubled));
    }
  }
  return String(std::move(result));
}

String change_case(const String& text, LetterCase letter_case) {
  constexpr int32_t kSharpS = 0xDF;
  const std::string_view bytes = text.view();
  spend_on_characters(bytes.size());
  const Origin origin = text.origin();
  MarkedText result;
  bool after_letter = false;
  for (size_t position = 0; position < bytes.size();) {
    const auto [code, size] = character_at(bytes, position);
    const bool opens_word = (letter_case == LetterCase::capitalized && position == 0) ||
                            (letter_case == LetterCase::title && !after_letter);
    if (code < 0) {
      result.append(bytes.substr(position, size), origin);
    } else if (letter_case == LetterCase::upper) {
      result.append(code == kSharpS ? "SS" : to_utf8(utf8proc_toupper(code)), origin);
    } else {
      result.append(to_utf8(opens_word ? utf8proc_totitle(code) : utf8proc_tolower(code)), origin);
    }
    after_letter = is_cased(code);
    position += size;
  }
  return String(std::move(result));
}

String escape_html(const String& text) {
  if (text.is_safe()) {
    return text;
  }
  constexpr auto kEntities = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}});
  String result = text;
  for (const auto& [character, entity] : kEntities) {
    result = replace(result, character, String(entity, text.origin()), -1);
  }
  return result.as_safe();
}

}  // namespace sloop::jinja
