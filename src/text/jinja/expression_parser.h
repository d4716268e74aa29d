#pragma once

#include <initializer_list>
#include <string_view>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace sloop::jinja {

Expression make_constant(Value value);
Expression make_variable(std::string_view name);

// Recursive descent with jinja2's precedence; the private members go from loosest to tightest.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(&tokens) {}

  Expression expression();
  // An expression, or several that commas make a tuple. Without `conditional` it stops at an `if`.
  Expression tuple(bool conditional = true);
  // What a `for` or `set` assigns to.
  Expression target();
  // One filter, whose name comes next.
  Expression filter(Expression subject);

 private:
  using Level = Expression (ExpressionParser::*)();

  Expression logical_or();
  Expression logical_and();
  Expression logical_not();
  Expression comparison();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression power();
  Expression filtered();
  Expression unary();
  Expression postfix(Expression object);
  Expression primary();

  Expression chain(Expression::Kind kind, std::initializer_list<std::string_view> spellings,
                   Level next);
  Expression test(Expression subject);
  Expression subscript(Expression object);
  Expression number();
  Expression bracketed();
  void add_arguments(Expression& call);
  bool more_before(std::string_view closer, bool is_first);

  TokenStream* tokens_;
  int depth_ = 0;
};

}  // namespace sloop::jinja
