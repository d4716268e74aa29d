#include "text/jinja/evaluator.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"

namespace sloop::jinja {
namespace {

using Kind = Expression::Kind;

// The variables of the template, of a macro call or of one turn of a loop. `if` has none.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  explicit Scope(std::shared_ptr<const Scope> outer) : outer_(std::move(outer)) {}

  std::shared_ptr<Scope> inner() const { return std::make_shared<Scope>(shared_from_this()); }
  void clear() { variables_.clear(); }

  void set(std::string_view name, Value value) {
    spend(variables_.size() / kNamesPerStep);
    const auto found = std::ranges::find(variables_, name, &Variable::first);
    (found != variables_.end() ? *found : variables_.emplace_back(name, Value())).second =
        std::move(value);
  }

  const Value* find(std::string_view name) const {
    spend(variables_.size() / kNamesPerStep);
    const auto found = std::ranges::find(variables_, name, &Variable::first);
    if (found != variables_.end()) {
      return &found->second;
    }
    return outer_ ? outer_->find(name) : nullptr;
  }

 private:
  using Variable = std::pair<std::string_view, Value>;
  static constexpr size_t kNamesPerStep = 16;

  std::shared_ptr<const Scope> outer_;
  std::vector<Variable> variables_;
};

class Evaluator {
 public:
  Evaluator(const Dict& variables, int& line) : variables_(&variables), line_(&line) {}

  Flow run(const Body& body, Scope& scope, MarkedText& output) {
    const DepthGuard guard(depth_, kMaxEvaluationDepth);
    spend(1);
    for (const Statement& statement : body) {
      *line_ = statement.line;
      const Flow flow = std::visit(
          [&](const auto& action) { return execute(action, scope, output); }, statement.action);
      if (flow != Flow::proceed) {
        return flow;
      }
    }
    return Flow::proceed;
  }

 private:
  Flow execute(const Print& print, Scope& scope, MarkedText& output) {
    to_text(evaluate(print.value, scope)).append_to(output);
    return Flow::proceed;
  }

  Flow execute(const If& statement, Scope& scope, MarkedText& output) {
    for (const If::Branch& branch : statement.branches) {
      if (evaluate(branch.condition, scope).truthy()) {
        return run(branch.body, scope, output);
      }
    }
    return run(statement.otherwise, scope, output);
  }

  Flow execute(const For& loop, Scope& scope, MarkedText& output) {
    const std::shared_ptr<Scope> turn = scope.inner();
    Value list = evaluate(loop.items, scope);
    if (!list.is<List>() || loop.condition) {
      std::vector<Value> kept = items_of(list);
      std::erase_if(kept, [&](const Value& item) {
        assign(loop.target, item, *turn);
        return loop.condition && !evaluate(*loop.condition, *turn).truthy();
      });
      list = List{std::move(kept)};
    }

    const std::vector<Value>& items = list.get_if<List>()->items;
    // As in jinja2, `else` runs unless some turn reached the end of the body.
    bool finished_a_turn = false;
    for (size_t index = 0; index < items.size(); ++index) {
      spend_on_items(1);
      turn->clear();
      turn->set("loop", Loop{list, index});
      assign(loop.target, items[index], *turn);
      const Flow flow = run(loop.body, *turn, output);
      if (flow == Flow::break_loop) {
        break;
      }
      finished_a_turn |= flow == Flow::proceed;
    }
    turn->clear();
    return finished_a_turn ? Flow::proceed : run(loop.otherwise, *turn, output);
  }

  Flow execute(const Set& set, Scope& scope, MarkedText& /*output*/) {
    assign(set.target, evaluate(set.value, scope), scope);
    return Flow::proceed;
  }

  Flow execute(const Capture& capture, Scope& scope, MarkedText& output) {
    const std::shared_ptr<Scope> inner = scope.inner();
    MarkedText text;
    if (const Flow flow = run(capture.body, *inner, text); flow != Flow::proceed) {
      return flow;
    }
    inner->set(Capture::kText, String(std::move(text)));
    const Value value = evaluate(capture.value, *inner);
    if (capture.target) {
      assign(*capture.target, value, scope);
    } else {
      to_text(value).append_to(output);
    }
    return Flow::proceed;
  }

  Flow execute(const Scoped& scoped, Scope& scope, MarkedText& output) {
    const std::shared_ptr<Scope> inner = scope.inner();
    for (const Set& set : scoped.variables) {
      assign(set.target, evaluate(set.value, scope), *inner);
    }
    return run(scoped.body, *inner, output);
  }

  Flow execute(const Macro& macro, Scope& scope, MarkedText& /*output*/) {
    spend(1);
    // The scope holds the macro, so the macro must not hold the scope.
    const auto invoke = [this, &macro, home = scope.weak_from_this()](const Value& /*self*/,
                                                                      const Arguments& arguments) {
      if (home.expired()) {
        fail("the macro '{}' is called after its block has ended", macro.name);
      }
      return call_macro(macro, *home.lock()->inner(), arguments);
    };
    scope.set(macro.name, Function{invoke});
    return Flow::proceed;
  }

  static Flow execute(Flow flow, Scope& /*scope*/, MarkedText& /*output*/) { return flow; }

  Value call_macro(const Macro& macro, Scope& scope, const Arguments& arguments) {
    size_t used = 0;
    for (size_t index = 0; index < macro.parameters.size(); ++index) {
      spend(1 + arguments.named.size());
      const auto& [name, fallback] = macro.parameters[index];
      if (const Value* given = arguments.find(index, name)) {
        scope.set(name, *given);
        ++used;
      } else {
        scope.set(name, fallback ? evaluate(*fallback, scope) : Undefined{name});
      }
    }
    if (used < arguments.positional.size() + arguments.named.size()) {
      fail("the macro '{}' is given an argument that it does not take", macro.name);
    }

    const int caller_line = *line_;
    MarkedText text;
    run(macro.body, scope, text);
    *line_ = caller_line;
    return String(std::move(text));
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.kind == Kind::variable) {
      scope.set(target.name, value);
    } else if (target.kind == Kind::attribute) {
      const Value object = evaluate(target.operands[0], scope);
      if (!object.is<Namespace>()) {
        object.fail_as_not("a namespace to assign to");
      }
      object.get_if<Namespace>()->fields->set(target.name, value);
    } else {
      const std::vector<Value> items = items_of(value);
      if (items.size() != target.operands.size()) {
        fail("cannot unpack {} values into {} names", items.size(), target.operands.size());
      }
      for (size_t index = 0; index < items.size(); ++index) {
        assign(target.operands[index], items[index], scope);
      }
    }
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    const DepthGuard guard(depth_, kMaxEvaluationDepth);
    spend(1);
    if (expression.kind == Kind::constant) {
      return expression.constant;
    }
    if (expression.kind == Kind::variable) {
      return look_up(expression.name, scope);
    }
    if (expression.kind == Kind::list || expression.kind == Kind::tuple ||
        expression.kind == Kind::dict) {
      return collect(expression, scope);
    }
    return apply(expression, evaluate(expression.operands[0], scope), scope);
  }

  // The rest of an expression whose first operand is known.
  Value apply(const Expression& expression, Value first, const Scope& scope) {
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    switch (expression.kind) {
      case Kind::attribute:
        return get_attribute(first, expression.name);
      case Kind::item:
        return get_item(first, operand(1));
      case Kind::slice:
        return get_slice(first, operand(1), operand(2), operand(3));
      case Kind::call:
        return call(first, arguments_of(expression, scope));
      case Kind::filter:
        return apply_filter(expression.name, first, arguments_of(expression, scope));
      case Kind::test:
        return apply_test(expression.name, first, arguments_of(expression, scope));
      case Kind::binary:
        for (size_t index = 0; index < expression.operators.size(); ++index) {
          first = expression.operators[index](first, operand(index + 1));
        }
        return first;
      case Kind::comparison:
        for (size_t index = 0; index < expression.operators.size(); ++index) {
          Value next = operand(index + 1);
          if (!expression.operators[index](first, next).truthy()) {
            return false;
          }
          first = std::move(next);
        }
        return true;
      case Kind::negative:
        return negate(first);
      case Kind::logical_not:
        return !first.truthy();
      case Kind::logical_and:
        return first.truthy() ? operand(1) : first;
      case Kind::logical_or:
        return first.truthy() ? first : operand(1);
      case Kind::conditional:
        return operand(first.truthy() ? 1 : 2);
      default:
        return first;
    }
  }

  Value look_up(std::string_view name, const Scope& scope) {
    if (const Value* value = scope.find(name)) {
      return *value;
    }
    if (const Value* value = variables_->find(name)) {
      return *value;
    }
    if (name == "namespace") {
      return Function{[this](const Value& /*self*/, const Arguments& arguments) -> Value {
        spend_on_bytes(sizeof(Dict));
        return Namespace{&namespaces_.emplace_back(make_dict(arguments))};
      }};
    }
    const Builtin function = find_global_function(name);
    return function != nullptr ? Value(Function{function}) : Value(Undefined{name});
  }

  Value collect(const Expression& expression, const Scope& scope) {
    std::vector<Value> items;
    for (const Expression& operand : expression.operands) {
      items.push_back(evaluate(operand, scope));
    }
    if (expression.kind != Kind::dict) {
      return List{std::move(items),
                  expression.kind == Kind::tuple ? List::Kind::tuple : List::Kind::list};
    }
    Dict dict;
    for (size_t index = 0; index < items.size(); index += 2) {
      dict.set(items[index], items[index + 1]);
    }
    return dict;
  }

  Arguments arguments_of(const Expression& expression, const Scope& scope) {
    Arguments arguments;
    for (size_t index = 1; index < expression.operands.size(); ++index) {
      const Expression& operand = expression.operands[index];
      if (operand.kind == Kind::keyword) {
        arguments.named.emplace_back(operand.name, evaluate(operand, scope));
      } else {
        arguments.positional.push_back(evaluate(operand, scope));
      }
    }
    return arguments;
  }

  static Value call(const Value& callee, const Arguments& arguments) {
    const auto* function = callee.get_if<Function>();
    if (function == nullptr) {
      callee.fail_as_not("something to call");
    }
    return function->call(function->self, arguments);
  }

  const Dict* variables_;
  int* line_;
  int depth_ = 0;
  std::deque<Dict> namespaces_;
};

}  // namespace

MarkedText evaluate_template(const Body& body, const Dict& variables, int& line) {
  MarkedText output;
  Evaluator(variables, line).run(body, *std::make_shared<Scope>(nullptr), output);
  return output;
}

}  // namespace sloop::jinja
