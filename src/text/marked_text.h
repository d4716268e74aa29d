#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace sloop {

// Who wrote a piece of a prompt: markup is by the chat template, data by whoever sent the messages.
enum class Origin { markup, data };

// Text in which every byte has an origin, so that data can never spell a control token.
class MarkedText {
 public:
  MarkedText() = default;
  MarkedText(std::string_view text, Origin origin) { append(text, origin); }

  const std::string& bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  // Whether any byte in [begin, end) is data.
  bool has_data(size_t begin, size_t end) const;
  // Origin::data if any byte is data.
  Origin origin() const { return data_.empty() ? Origin::markup : Origin::data; }

  void append(std::string_view text, Origin origin);
  // Appends the bytes [begin, end) of another text, which must not be this one.
  void append(const MarkedText& other, size_t begin, size_t end);
  void append(const MarkedText& other) { append(other, 0, other.size()); }
  MarkedText slice(size_t begin, size_t end) const;

 private:
  struct Range {
    size_t begin;
    size_t end;
  };

  std::vector<Range>::const_iterator first_range_past(size_t position) const;
  void mark(size_t begin, size_t end);

  std::string bytes_;
  std::vector<Range> data_;  // In order, not empty, and never touching.
};

// `old` must not be empty.
MarkedText replace_all(const MarkedText& text, std::string_view old, const MarkedText& fresh);

}  // namespace sloop
