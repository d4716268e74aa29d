#include "chat/grammar/reply_grammar.h"

#include <algorithm>
#include <set>
#include <vector>

#include "chat/calls/loose_json.h"
#include "chat/grammar/schema_rules.h"
#include "text/jinja/json_values.h"

namespace sloop {
namespace {

using Mode = ToolChoice::Mode;

// A tool that is not strict made no promise that its schema can be enforced.
class LooseSchemaFailed : public Error {
 public:
  using Error::Error;
};

std::string answer_rule(Rules& rules, const OutputFormat& output) {
  SchemaUse use;
  use.notation.free_layout = true;
  try {
    const bool has_schema = output.kind == OutputFormat::Kind::json_schema;
    const std::string_view schema =
        has_schema ? std::string_view(output.schema) : R"({"type": "object"})";
    return schema_rule(rules, jinja::value_from_json(schema, "the schema"), use);
  } catch (const Error& error) {
    throw SchemaError(error.what(), std::nullopt);
  }
}

// One call to any tool that is allowed.
std::string call_rule(Rules& rules, const ReplyDemands& demands, bool with_loose_schemas) {
  const CallFrame& frame = demands.markup->frame;
  const std::set<std::string> allowed(demands.choice->allowed.begin(),
                                      demands.choice->allowed.end());
  const std::vector<Tool>& tools = demands.tools->all();
  SchemaUse use = {.notation = demands.markup->notation, .is_arguments = true};
  std::string any_arguments;
  std::vector<std::string> calls;
  for (size_t index = 0; index < tools.size(); ++index) {
    const Tool& tool = tools[index];
    if (!allowed.empty() && !allowed.contains(tool.name)) {
      continue;
    }
    use.is_strict = tool.strict;
    try {
      const bool has_schema = tool.strict || with_loose_schemas;
      if (!has_schema && any_arguments.empty()) {
        any_arguments = schema_rule(rules, true, use);
      }
      calls.push_back(rules.add(
          fmt::format("{} {}", literal(escape_json(tool.name).append(frame.before_arguments)),
                      has_schema ? schema_rule(rules, tool.parameters, use) : any_arguments)));
    } catch (const Error& error) {
      if (with_loose_schemas) {
        throw LooseSchemaFailed(error.what());
      }
      throw SchemaError(error.what(), index);
    }
  }
  return rules.add(fmt::format("{} {} {}", literal(frame.before_name), rules.add(any_of(calls)),
                               literal(frame.after_arguments)));
}

std::string body_rule(Rules& rules, const ReplyDemands& demands, bool with_loose_schemas) {
  const CallFrame& frame = demands.markup->frame;
  const Mode mode = demands.tools->all().empty() ? Mode::none : demands.choice->mode;
  const bool is_text = demands.output->kind == OutputFormat::Kind::text;
  const std::string opening = literal(frame.opening);
  // Where a call is the whole answer, a text is whatever does not begin like one.
  const std::string unlike_a_call =
      fmt::format(R"(([ \t\r\n]* [^{} \t\r\n] [^]*)?)", frame.opening);
  if (mode == Mode::none) {
    return !is_text                        ? answer_rule(rules, *demands.output)
           : demands.markup->only_at_start ? unlike_a_call
                                           : rules.add(text_without(frame.opening));
  }

  const bool parallel = demands.choice->parallel && !frame.separator.empty();
  const std::string call = call_rule(rules, demands, with_loose_schemas);
  const std::string calls =
      rules.add(fmt::format("{} {} {} {}", literal(frame.lead), call,
                            parallel ? fmt::format("({} {})*", literal(frame.separator), call) : "",
                            literal(frame.tail)));
  // Nemotron ends a call with a line break.
  std::string only_calls = fmt::format(R"({} {} "\n"?)", opening, calls);
  if (mode == Mode::required) {
    return only_calls;
  }
  if (!is_text || demands.markup->only_at_start) {
    return any_of({only_calls, is_text ? unlike_a_call : answer_rule(rules, *demands.output)});
  }
  return rules.add(fmt::format("TagDispatch(({}, {}), loop_after_dispatch={})", opening, calls,
                               parallel)) +
         (parallel ? "" : R"( "\n"?)");
}

Grammar write(const ReplyDemands& demands, bool with_loose_schemas) {
  Rules rules;
  std::string root;
  if (!demands.spelled_close.empty()) {
    root = rules.add(text_without(demands.spelled_close)) + " " + literal(demands.spelled_close);
  }
  root += demands.follows_reasoning ? R"( ("\n" "\n"?)? )" : "";
  rules.define("root", root + body_rule(rules, demands, with_loose_schemas));
  return rules.grammar();
}

}  // namespace

bool is_constrained(const OutputFormat& output, const ToolChoice& choice, const ToolSet& tools) {
  for (const std::string& name : choice.allowed) {
    if (tools.find(name) == nullptr) {
      fail("the choice of tools names \"{:.100}\", which is not among them", escape_json(name));
    }
  }
  if (tools.all().empty() && choice.mode == Mode::required) {
    fail("a tool call is required, and there are no tools");
  }
  return output.kind != OutputFormat::Kind::text ||
         (!tools.all().empty() && (choice.mode != Mode::automatic || !choice.allowed.empty() ||
                                   std::ranges::any_of(tools.all(), &Tool::strict)));
}

Grammar write_reply_grammar(const ReplyDemands& demands) {
  try {
    // A call that is forced follows its schema, strict or not, as far as that can be done.
    return write(demands, demands.choice->mode == Mode::required);
  } catch (const LooseSchemaFailed&) {
    return write(demands, false);
  }
}

}  // namespace sloop
