#include "text/jinja/parser.h"

#include <utility>

#include "base/error.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/limits.h"

namespace sloop::jinja {
namespace {

class Parser {
 public:
  explicit Parser(TokenStream& tokens) : tokens_(&tokens), expressions_(tokens) {}

  // Up to the end, or a tag that ends or divides a block.
  Body statements() {
    const DepthGuard guard(depth_, kMaxSyntaxDepth);
    Body body;
    while (tokens_->peek().kind != Token::Kind::end && !at_block_end()) {
      const int line = tokens_->peek().line;
      body.push_back({line, action()});
    }
    return body;
  }

 private:
  using Action = decltype(Statement::action);

  bool at_block_end() const {
    return tokens_->at("{%") && (tokens_->at("else", 1) || tokens_->at("elif", 1) ||
                                 tokens_->peek(1).text.starts_with("end"));
  }

  bool accept_tag(std::string_view name) {
    return tokens_->at("{%") && tokens_->at(name, 1) && tokens_->accept("{%") &&
           tokens_->accept(name);
  }

  // Finishes the current tag, and reads what follows it.
  Body block() {
    tokens_->accept(":");
    tokens_->expect("%}");
    return statements();
  }

  // The same, for a block that decides whether `break` and `continue` may stand in it.
  Body block_with(bool in_loop) {
    const bool outer = std::exchange(in_loop_, in_loop);
    Body body = block();
    in_loop_ = outer;
    return body;
  }

  void close(std::string_view end_tag) {
    tokens_->accept("{%");
    tokens_->expect(end_tag);
    tokens_->expect("%}");
  }

  Action action() {
    if (tokens_->peek().kind == Token::Kind::text) {
      return Print{make_constant(String(tokens_->take().text))};
    }
    if (tokens_->accept("{{")) {
      Print print = {expressions_.tuple()};
      tokens_->expect("}}");
      return print;
    }

    tokens_->expect("{%");
    const std::string tag = tokens_->take_name();
    if (tag == "if") {
      return parse_if();
    }
    if (tag == "for") {
      return parse_for();
    }
    if (tag == "set") {
      return parse_set();
    }
    if (tag == "macro") {
      return parse_macro();
    }
    if (tag == "filter") {
      return parse_capture({}, expressions_.filter(make_variable(Capture::kText)), "endfilter");
    }
    if (tag == "with" || tag == "generation") {
      return parse_scoped("end" + tag);
    }
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) {
        fail("'{}' is outside a loop", tag);
      }
      tokens_->expect("%}");
      return tag == "break" ? Flow::break_loop : Flow::continue_loop;
    }
    fail("the tag '{:.40}' is not supported", tag);
  }

  If parse_if() {
    If statement;
    do {
      statement.branches.push_back({expressions_.tuple(false), block()});
    } while (accept_tag("elif"));
    if (accept_tag("else")) {
      statement.otherwise = block();
    }
    close("endif");
    return statement;
  }

  For parse_for() {
    For loop = {.target = expressions_.target()};
    tokens_->expect("in");
    loop.items = expressions_.tuple(false);
    if (tokens_->accept("if")) {
      loop.condition = expressions_.expression();
    }
    loop.body = block_with(/*in_loop=*/true);
    if (accept_tag("else")) {
      loop.otherwise = block();
    }
    close("endfor");
    return loop;
  }

  Action parse_set() {
    Expression target = expressions_.target();
    if (!tokens_->accept("=")) {
      return parse_capture(std::move(target), make_variable(Capture::kText), "endset");
    }
    Set set = {std::move(target), expressions_.tuple()};
    tokens_->expect("%}");
    return set;
  }

  Capture parse_capture(std::optional<Expression> target, Expression value,
                        std::string_view end_tag) {
    while (tokens_->accept("|")) {
      value = expressions_.filter(std::move(value));
    }
    Capture capture = {std::move(target), std::move(value), block()};
    close(end_tag);
    return capture;
  }

  Scoped parse_scoped(std::string_view end_tag) {
    Scoped scoped;
    while (tokens_->peek().kind == Token::Kind::name) {
      Expression target = expressions_.target();
      tokens_->expect("=");
      scoped.variables.push_back({std::move(target), expressions_.expression()});
      tokens_->accept(",");
    }
    scoped.body = block();
    close(end_tag);
    return scoped;
  }

  Macro parse_macro() {
    Macro macro = {.name = tokens_->take_name()};
    tokens_->expect("(");
    while (!tokens_->accept(")")) {
      macro.parameters.push_back({tokens_->take_name()});
      if (tokens_->accept("=")) {
        macro.parameters.back().fallback = expressions_.expression();
      }
      if (!tokens_->at(")")) {
        tokens_->expect(",");
      }
    }
    macro.body = block_with(/*in_loop=*/false);
    close("endmacro");
    return macro;
  }

  TokenStream* tokens_;
  ExpressionParser expressions_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Body parse_template(TokenStream& tokens) {
  Body body = Parser(tokens).statements();
  if (tokens.accept("{%")) {
    fail("'{:.40}' belongs to no open block", tokens.peek().text);
  }
  return body;
}

}  // namespace sloop::jinja
