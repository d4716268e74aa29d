#pragma once

// Python's strings, with an origin for every byte.

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "text/marked_text.h"

namespace sloop::jinja {

// Immutable, and cheap to copy. Positions are in bytes.
class String {
 public:
  explicit String(MarkedText text);
  explicit String(std::string_view text = "", Origin origin = Origin::markup)
      : String(MarkedText(text, origin)) {}

  // Valid until the next operator+.
  std::string_view view() const { return {buffer_->bytes().data(), size_}; }
  size_t size() const { return size_; }
  Origin origin() const { return buffer_->has_data(0, size_) ? Origin::data : Origin::markup; }

  // Whether it is a jinja2 Markup, which escapes HTML in whatever is added to it.
  bool is_safe() const { return safe_; }
  String as_safe() const;

  void append_to(MarkedText& output, size_t begin, size_t end) const;
  void append_to(MarkedText& output) const { append_to(output, 0, size_); }
  String slice(size_t begin, size_t end) const;

  // Where it can, the sum extends the left side's buffer and shares it, so that a template that
  // gathers text with `ns.text = ns.text + part` takes linear time.
  String operator+(const String& right) const;

 private:
  std::shared_ptr<MarkedText> buffer_;  // This string is its first size_ bytes.
  size_t size_;
  bool extensible_ = false;  // Only sums are: constants and inputs may be shared between threads.
  bool safe_ = false;
};

enum class Side { left, right, both };
enum class LetterCase { lower, upper, capitalized, title };

// What Python's str.isspace() accepts.
bool is_space(int32_t code);
size_t skip_spaces(std::string_view text, size_t position);
size_t skip_spaces_back(std::string_view text, size_t end);

// In linear time; npos if absent.
size_t find_text(std::string_view text, std::string_view needle, size_t from = 0);
size_t count_characters(std::string_view text);
// Where each character starts, and then the end.
std::vector<size_t> character_offsets(std::string_view text);

// Takes off the given characters, or white space.
String strip(const String& text, Side side, std::optional<std::string_view> characters = {});
// A negative limit is none.
std::vector<String> split(const String& text, std::string_view separator, int64_t limit, Side from);
std::vector<String> split_at_spaces(const String& text, int64_t limit);
std::vector<String> split_lines(const String& text, bool keep_ends);
String replace(const String& text, std::string_view old, const String& fresh, int64_t limit);
String repeat(const String& text, int64_t count);
String change_case(const String& text, LetterCase letter_case);
String escape_html(const String& text);

}  // namespace sloop::jinja
