#include "text/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace sloop::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_digit(char byte) {
  return byte >= '0' && byte <= '9';
}

bool is_name_part(char byte) {
  return is_digit(byte) || byte == '_' || (byte >= 'a' && byte <= 'z') ||
         (byte >= 'A' && byte <= 'Z');
}

// Like jinja2, makes every line end in \n, and drops the last line's.
std::string with_plain_newlines(std::string_view source) {
  const MarkedText newline("\n", Origin::markup);
  std::string text = replace_all({source, Origin::markup}, "\r\n", newline).bytes();
  std::ranges::replace(text, '\r', '\n');
  if (text.ends_with('\n')) {
    text.pop_back();
  }
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(&line) {}

  std::vector<Token> run() {
    while (position_ < source_.size()) {
      const size_t tag = find_tag();
      read_text(tag);
      if (tag < source_.size()) {
        read_tag();
      }
    }
    add(Token::Kind::end, "");
    return std::move(tokens_);
  }

 private:
  char at(size_t position) const { return position < source_.size() ? source_[position] : '\0'; }
  std::string_view rest() const { return source_.substr(position_); }
  void add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), *line_});
  }

  void move_to(size_t position) {
    *line_ += static_cast<int>(std::ranges::count(rest().substr(0, position - position_), '\n'));
    position_ = position;
  }

  size_t find_tag() const {
    size_t tag = source_.find('{', position_);
    while (tag != kNowhere && at(tag + 1) != '{' && at(tag + 1) != '%' && at(tag + 1) != '#') {
      tag = source_.find('{', tag + 1);
    }
    return std::min(tag, source_.size());
  }

  // Where the inside of the tag at `tag` starts.
  size_t inside_of(size_t tag) const {
    return tag + (at(tag + 2) == '-' || at(tag + 2) == '+' ? 3 : 2);
  }

  // The text up to a tag, less the white space that the tag removes.
  void read_text(size_t tag) {
    std::string_view text = source_.substr(position_, tag - position_);
    if (at(tag + 2) == '-') {
      text = text.substr(0, skip_spaces_back(text, text.size()));
    } else if (tag < source_.size() && at(tag + 1) != '{' && at(tag + 2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || position_ == 0 || at(position_ - 1) == '\n';
      if (starts_line && skip_spaces(text, last_line) == text.size()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) {
      add(Token::Kind::text, text);
    }
    move_to(tag);
  }

  // Passes the delimiter, if it comes next, and the white space that it removes.
  bool accept_closer(std::string_view closer) {
    const bool is_output = closer == "}}";
    const char sign = at(position_);
    const size_t begin = position_ + (sign == '-' || (sign == '+' && !is_output) ? 1 : 0);
    if (!source_.substr(begin).starts_with(closer)) {
      return false;
    }
    const size_t end = begin + closer.size();
    const bool trims_newline = sign != '+' && !is_output && at(end) == '\n';
    move_to(sign == '-' ? skip_spaces(source_, end) : end + (trims_newline ? 1 : 0));
    return true;
  }

  // Where the closer of the block at `tag` starts, if the block holds just `word`.
  size_t find_closer_after(size_t tag, std::string_view word) const {
    const size_t begin = skip_spaces(source_, inside_of(tag));
    if (!source_.substr(begin).starts_with(word)) {
      return kNowhere;
    }
    const size_t end = skip_spaces(source_, begin + word.size());
    const size_t sign = at(end) == '-' || at(end) == '+' ? 1 : 0;
    return source_.substr(end + sign).starts_with("%}") ? end : kNowhere;
  }

  void read_tag() {
    const char kind = at(position_ + 1);
    if (kind == '#') {
      read_comment();
    } else if (kind == '%' && find_closer_after(position_, "raw") != kNowhere) {
      read_raw();
    } else {
      add(Token::Kind::symbol, rest().substr(0, 2));
      move_to(inside_of(position_));
      read_code(kind == '{' ? "}}" : "%}");
    }
  }

  void read_comment() {
    const size_t inside = inside_of(position_);
    const size_t end = source_.find("#}", inside);
    if (end == kNowhere) {
      fail("a comment is never closed");
    }
    move_to(end > inside && (at(end - 1) == '-' || at(end - 1) == '+') ? end - 1 : end);
    accept_closer("#}");
  }

  void read_raw() {
    const size_t closer = find_closer_after(position_, "raw");
    const size_t inside = source_.find('}', closer) + 1;
    move_to(at(closer) == '-' ? skip_spaces(source_, inside) : inside);
    for (size_t tag = position_; (tag = source_.find("{%", tag)) != kNowhere; ++tag) {
      if (const size_t end = find_closer_after(tag, "endraw"); end != kNowhere) {
        read_text(tag);
        move_to(end);
        accept_closer("%}");
        return;
      }
    }
    fail("a raw block is never closed");
  }

  void read_code(std::string_view closer) {
    int open_braces = 0;  // Inside a mapping, }} closes no tag.
    while (true) {
      move_to(skip_spaces(source_, position_));
      if (position_ == source_.size()) {
        fail("'{}' is missing", closer);
      }
      if (open_braces == 0 && accept_closer(closer)) {
        add(Token::Kind::symbol, closer);
        return;
      }
      const char first = at(position_);
      if (first == '\'' || first == '"') {
        read_string(first);
      } else if (is_digit(first)) {
        read_number();
      } else if (is_name_part(first)) {
        const size_t size = std::ranges::find_if_not(rest(), is_name_part) - rest().begin();
        add(Token::Kind::name, rest().substr(0, size));
        move_to(position_ + size);
      } else {
        open_braces += first == '{' ? 1 : first == '}' ? -1 : 0;
        read_symbol();
      }
    }
  }

  void read_symbol() {
    constexpr std::array<std::string_view, 6> kPairs = {"//", "**", "==", "!=", "<=", ">="};
    const bool is_pair = std::ranges::find(kPairs, rest().substr(0, 2)) != kPairs.end();
    const size_t size = is_pair ? 2 : character_at(source_, position_).size;
    add(Token::Kind::symbol, rest().substr(0, size));
    move_to(position_ + size);
  }

  size_t skip_digits(size_t position) const {
    while (is_digit(at(position)) || (at(position) == '_' && is_digit(at(position + 1)))) {
      ++position;
    }
    return position;
  }

  void read_number() {
    const size_t integer_end = skip_digits(position_);
    size_t end = integer_end;
    // In list.0.1 there is no float.
    if (at(position_ - 1) != '.') {
      if (at(end) == '.' && is_digit(at(end + 1))) {
        end = skip_digits(end + 1);
      }
      const size_t exponent = end + (at(end + 1) == '+' || at(end + 1) == '-' ? 2 : 1);
      if ((at(end) == 'e' || at(end) == 'E') && is_digit(at(exponent))) {
        end = skip_digits(exponent);
      }
    }
    std::string digits(source_.substr(position_, end - position_));
    std::erase(digits, '_');
    add(end == integer_end ? Token::Kind::integer : Token::Kind::real, digits);
    move_to(end);
  }

  void read_string(char quote) {
    std::string text;
    size_t position = position_ + 1;
    while (at(position) != quote) {
      if (position + 1 >= source_.size()) {
        fail("a string is never closed");
      }
      if (at(position) == '\\') {
        position = read_escape(position + 1, text);
      } else {
        text += at(position++);
      }
    }
    add(Token::Kind::string, text);
    move_to(position + 1);
  }

  // Python's escapes. `position` is after the backslash; returns the position after the escape.
  size_t read_escape(size_t position, std::string& text) const {
    const char letter = at(position);
    if (const size_t index = std::string_view("\\'\"abfnrtv").find(letter); index != kNowhere) {
      text += "\\'\"\a\b\f\n\r\t\v"[index];
      return position + 1;
    }
    if (letter == '\n') {
      return position + 1;
    }
    const bool is_octal = letter >= '0' && letter <= '7';
    const size_t width = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!is_octal && width == 0) {
      text += '\\';
      return position;
    }

    const std::string_view digits =
        is_octal ? source_.substr(position, 3) : source_.substr(position + 1, width);
    uint32_t code = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16).ptr;
    if ((!is_octal && end != digits.data() + width) || code > 0x10FFFF) {
      fail("a \\{} escape is malformed", letter);
    }
    text += to_utf8(static_cast<int32_t>(code));
    return end - source_.data();
  }

  std::string_view source_;
  size_t position_ = 0;
  int* line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source, int& line) {
  return Lexer(with_plain_newlines(source), line).run();
}

TokenStream::TokenStream(std::vector<Token> tokens, int& line)
    : tokens_(std::move(tokens)), line_(&line) {
  line = peek().line;
}

const Token& TokenStream::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

Token TokenStream::take() {
  Token token = peek();
  ++position_;
  *line_ = peek().line;
  return token;
}

bool TokenStream::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
         token.text == word;
}

bool TokenStream::accept(std::string_view word) {
  if (!at(word)) {
    return false;
  }
  take();
  return true;
}

void TokenStream::expect(std::string_view word) {
  if (!accept(word)) {
    fail_expecting(fmt::format("'{}'", word));
  }
}

std::string TokenStream::take_name() {
  if (peek().kind != Token::Kind::name) {
    fail_expecting("a name");
  }
  return take().text;
}

void TokenStream::fail_expecting(std::string_view wanted) const {
  if (peek().kind == Token::Kind::end) {
    fail("expected {} before the end", wanted);
  }
  fail("expected {}, found '{:.40}'", wanted, peek().text.substr(0, peek().text.find('\n')));
}

}  // namespace sloop::jinja
