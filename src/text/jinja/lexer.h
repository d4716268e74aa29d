#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sloop::jinja {

struct Token {
  // The delimiters {{ }} {% %} are symbols, like the operators.
  enum class Kind { text, name, string, integer, real, symbol, end };

  Kind kind;
  std::string text;  // For a string, with its escapes resolved.
  int line;
};

// Drops comments, and the white space that `-`, trim_blocks and lstrip_blocks remove. The last
// token is an `end`. On failure `line` is the line at fault.
std::vector<Token> lex(std::string_view source, int& line);

// A parser's place among the tokens. It keeps `line` at the current token's.
class TokenStream {
 public:
  TokenStream(std::vector<Token> tokens, int& line);

  const Token& peek(size_t ahead = 0) const;
  Token take();

  // A word is a name or a symbol.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string take_name();
  [[noreturn]] void fail_expecting(std::string_view wanted) const;

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
  int* line_;
};

}  // namespace sloop::jinja
