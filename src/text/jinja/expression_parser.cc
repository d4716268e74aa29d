#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/limits.h"

namespace sloop::jinja {
namespace {

using Kind = Expression::Kind;

// Each level of brackets passes through a dozen functions, so they get less than other nesting.
constexpr int kMaxBracketDepth = 64;

void add_operand(Expression& parent, Expression operand) {
  parent.depth = std::max(parent.depth, operand.depth + 1);
  check_depth(parent.depth, kMaxSyntaxDepth);
  parent.operands.push_back(std::move(operand));
}

Expression wrap(Kind kind, Expression operand, std::string name = "") {
  Expression parent = {.kind = kind, .name = std::move(name)};
  add_operand(parent, std::move(operand));
  return parent;
}

}  // namespace

Expression make_constant(Value value) {
  return {.kind = Kind::constant, .constant = std::move(value)};
}

Expression make_variable(std::string_view name) {
  return {.kind = Kind::variable, .name = std::string(name)};
}

Expression ExpressionParser::expression() {
  const DepthGuard guard(depth_, kMaxBracketDepth);
  Expression result = logical_or();
  while (tokens_->accept("if")) {
    Expression conditional = wrap(Kind::conditional, logical_or());
    add_operand(conditional, std::move(result));
    add_operand(conditional, tokens_->accept("else") ? expression() : make_constant(Undefined()));
    result = std::move(conditional);
  }
  return result;
}

Expression ExpressionParser::tuple(bool conditional) {
  Expression first = conditional ? expression() : logical_or();
  if (!tokens_->at(",")) {
    return first;
  }
  Expression result = wrap(Kind::tuple, std::move(first));
  while (tokens_->accept(",") && !tokens_->at(")") && !tokens_->at("}}") && !tokens_->at("%}")) {
    add_operand(result, conditional ? expression() : logical_or());
  }
  return result;
}

Expression ExpressionParser::target() {
  const DepthGuard guard(depth_, kMaxBracketDepth);
  Expression targets = {.kind = Kind::tuple};
  do {
    if (tokens_->accept("(")) {
      add_operand(targets, target());
      tokens_->expect(")");
    } else if (Expression variable = make_variable(tokens_->take_name()); tokens_->accept(".")) {
      add_operand(targets, wrap(Kind::attribute, std::move(variable), tokens_->take_name()));
    } else {
      add_operand(targets, std::move(variable));
    }
  } while (tokens_->accept(","));
  return std::move(targets.operands.size() == 1 ? targets.operands[0] : targets);
}

Expression ExpressionParser::logical_or() {
  Expression result = logical_and();
  while (tokens_->accept("or")) {
    result = wrap(Kind::logical_or, std::move(result));
    add_operand(result, logical_and());
  }
  return result;
}

Expression ExpressionParser::logical_and() {
  Expression result = logical_not();
  while (tokens_->accept("and")) {
    result = wrap(Kind::logical_and, std::move(result));
    add_operand(result, logical_not());
  }
  return result;
}

Expression ExpressionParser::logical_not() {
  if (!tokens_->accept("not")) {
    return comparison();
  }
  const DepthGuard guard(depth_, kMaxBracketDepth);
  return wrap(Kind::logical_not, logical_not());
}

Expression ExpressionParser::comparison() {
  return chain(Kind::comparison, {"==", "!=", "<", "<=", ">", ">=", "in", "not in"},
               &ExpressionParser::sum);
}

Expression ExpressionParser::sum() {
  return chain(Kind::binary, {"+", "-"}, &ExpressionParser::concatenation);
}

Expression ExpressionParser::concatenation() {
  return chain(Kind::binary, {"~"}, &ExpressionParser::product);
}

Expression ExpressionParser::product() {
  return chain(Kind::binary, {"*", "/", "//", "%"}, &ExpressionParser::power);
}

Expression ExpressionParser::power() {
  return chain(Kind::binary, {"**"}, &ExpressionParser::filtered);
}

Expression ExpressionParser::chain(Kind kind, std::initializer_list<std::string_view> spellings,
                                   Level next) {
  Expression first = (this->*next)();
  const auto find_spelling = [&] {
    return std::ranges::find_if(spellings, [&](std::string_view spelling) {
      return spelling == "not in" ? tokens_->at("not") && tokens_->at("in", 1)
                                  : tokens_->at(spelling);
    });
  };
  if (find_spelling() == spellings.end()) {
    return first;
  }
  Expression result = wrap(kind, std::move(first));
  for (auto spelling = find_spelling(); spelling != spellings.end(); spelling = find_spelling()) {
    tokens_->accept("not");
    tokens_->take();
    result.operators.push_back(find_operator(*spelling));
    add_operand(result, (this->*next)());
  }
  return result;
}

Expression ExpressionParser::filtered() {
  Expression result = unary();
  while (true) {
    if (tokens_->accept("|")) {
      result = filter(std::move(result));
    } else if (tokens_->accept("is")) {
      result = test(std::move(result));
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result = wrap(Kind::filter, std::move(subject), tokens_->take_name());
  if (tokens_->at("(")) {
    add_arguments(result);
  }
  return result;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = tokens_->accept("not");
  Expression result = wrap(Kind::test, std::move(subject), tokens_->take_name());
  // One argument needs no brackets: x is divisibleby 3.
  const bool has_bare_argument =
      tokens_->peek().kind == Token::Kind::symbol
          ? tokens_->at("[") || tokens_->at("{")
          : !tokens_->at("else") && !tokens_->at("or") && !tokens_->at("and") && !tokens_->at("if");
  if (tokens_->at("(")) {
    add_arguments(result);
  } else if (has_bare_argument) {
    add_operand(result, postfix(primary()));
  }
  return negated ? wrap(Kind::logical_not, std::move(result)) : std::move(result);
}

Expression ExpressionParser::unary() {
  if (!tokens_->at("-") && !tokens_->at("+")) {
    return postfix(primary());
  }
  const DepthGuard guard(depth_, kMaxBracketDepth);
  return tokens_->take().text == "-" ? wrap(Kind::negative, unary()) : unary();
}

Expression ExpressionParser::postfix(Expression object) {
  while (true) {
    if (tokens_->at(".") && tokens_->peek(1).kind == Token::Kind::integer) {
      tokens_->take();
      object = wrap(Kind::item, std::move(object));
      add_operand(object, number());
    } else if (tokens_->accept(".")) {
      object = wrap(Kind::attribute, std::move(object), tokens_->take_name());
    } else if (tokens_->accept("[")) {
      object = subscript(std::move(object));
      tokens_->expect("]");
    } else if (tokens_->at("(")) {
      object = wrap(Kind::call, std::move(object));
      add_arguments(object);
    } else {
      return object;
    }
  }
}

Expression ExpressionParser::subscript(Expression object) {
  Expression result = wrap(Kind::item, std::move(object));
  add_operand(result, tokens_->at(":") ? make_constant(None()) : expression());
  if (tokens_->at(":")) {
    result.kind = Kind::slice;
    while (result.operands.size() < 4) {
      const bool given = tokens_->accept(":") && !tokens_->at(":") && !tokens_->at("]");
      add_operand(result, given ? expression() : make_constant(None()));
    }
  }
  return result;
}

Expression ExpressionParser::primary() {
  switch (tokens_->peek().kind) {
    case Token::Kind::name: {
      const std::string name = tokens_->take().text;
      if (name == "true" || name == "True" || name == "false" || name == "False") {
        return make_constant(name == "true" || name == "True");
      }
      return name == "none" || name == "None" ? make_constant(None()) : make_variable(name);
    }
    case Token::Kind::string: {
      std::string text;
      while (tokens_->peek().kind == Token::Kind::string) {
        text += tokens_->take().text;
      }
      return make_constant(String(text));
    }
    case Token::Kind::integer:
    case Token::Kind::real:
      return number();
    default:
      return bracketed();
  }
}

Expression ExpressionParser::number() {
  const Token token = tokens_->take();
  const auto parse = [&](auto value) {
    const char* digits = token.text.data();
    if (std::from_chars(digits, digits + token.text.size(), value).ec != std::errc()) {
      fail("the number {:.40} is out of range", token.text);
    }
    return make_constant(value);
  };
  return token.kind == Token::Kind::integer ? parse(int64_t{0}) : parse(0.0);
}

Expression ExpressionParser::bracketed() {
  Expression result;
  if (tokens_->accept("(")) {
    result = tokens_->at(")") ? Expression{.kind = Kind::tuple} : tuple();
    tokens_->expect(")");
  } else if (tokens_->accept("[")) {
    result.kind = Kind::list;
    while (more_before("]", result.operands.empty())) {
      add_operand(result, expression());
    }
  } else if (tokens_->accept("{")) {
    result.kind = Kind::dict;
    while (more_before("}", result.operands.empty())) {
      add_operand(result, expression());
      tokens_->expect(":");
      add_operand(result, expression());
    }
  } else {
    tokens_->fail_expecting("an expression");
  }
  return result;
}

void ExpressionParser::add_arguments(Expression& call) {
  tokens_->expect("(");
  while (more_before(")", call.operands.size() == 1)) {
    if (tokens_->at("=", 1)) {
      std::string name = tokens_->take_name();
      tokens_->take();
      add_operand(call, wrap(Kind::keyword, expression(), std::move(name)));
    } else {
      add_operand(call, expression());
    }
  }
}

// Steps through a list with commas, which may have one after its last item.
bool ExpressionParser::more_before(std::string_view closer, bool is_first) {
  if (!is_first && !tokens_->at(closer)) {
    tokens_->expect(",");
  }
  return !tokens_->accept(closer);
}

}  // namespace sloop::jinja
