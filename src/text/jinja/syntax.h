#pragma once

// A parsed template.

#include <optional>
#include <string>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace sloop::jinja {

struct Expression {
  // With the operands of each.
  enum class Kind {
    constant,
    variable,
    list,         // The items.
    tuple,        // The items.
    dict,         // Keys and values in turn.
    attribute,    // The object.
    item,         // The object, the key.
    slice,        // The object, start, stop, step.
    call,         // The function, then the arguments.
    filter,       // The subject, then the arguments.
    test,         // The subject, then the arguments.
    keyword,      // An argument that is given by name.
    binary,       // Two or more, which `operators` combine from the left.
    comparison,   // Two or more, with one of `operators` between neighbours.
    negative,     // One.
    logical_not,  // One.
    logical_and,  // Two.
    logical_or,   // Two.
    conditional,  // The condition, the value if it holds, the value if not.
  };

  Kind kind = Kind::constant;
  int depth = 1;
  std::string name;  // Of a variable, attribute, filter, test or keyword.
  Value constant;
  std::vector<Expression> operands;
  std::vector<BinaryOperator> operators;
};

struct Statement;
using Body = std::vector<Statement>;

struct Print {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Body body;
  };

  std::vector<Branch> branches;
  Body otherwise;
};

struct For {
  Expression target;
  Expression items;
  std::optional<Expression> condition;
  Body body;
  Body otherwise;
};

struct Set {
  Expression target;  // A variable, an attribute of one, or a tuple of targets.
  Expression value;
};

// A block whose text is put through filters, and then printed or assigned.
struct Capture {
  // The variable by which `value` refers to the block's text. No template can spell it.
  static constexpr std::string_view kText = "block text";

  std::optional<Expression> target;
  Expression value;
  Body body;
};

// A block with variables of its own: `with`, and transformers' `generation`.
struct Scoped {
  std::vector<Set> variables;
  Body body;
};

struct Macro {
  struct Parameter {
    std::string name;
    std::optional<Expression> fallback;
  };

  std::string name;
  std::vector<Parameter> parameters;
  Body body;
};

enum class Flow { proceed, break_loop, continue_loop };

struct Statement {
  int line;
  std::variant<Print, If, For, Set, Capture, Scoped, Macro, Flow> action;
};

}  // namespace sloop::jinja
