#include "server/toolbox.h"

#include <utility>

#include "base/printable.h"
#include "server/json.h"

namespace sloop::server {
namespace {

constexpr std::string_view kSeparator = "__";
constexpr size_t kMaxNameBytes = 256;
constexpr std::string_view kNoParameters = R"({"type": "object", "properties": {}})";
constexpr std::string_view kFreeformParameters =
    R"({"type": "object", "properties": {"input": {"type": "string", )"
    R"("description": "The tool's whole input, as plain text."}}, "required": ["input"]})";

void check_parameters(const Field& parameters) {
  if (parameters && !parameters.is_object()) {
    parameters.refuse_as_not("a JSON Schema object");
  }
}

}  // namespace

std::string ToolIdentity::flat_name() const {
  const bool is_separated = space.empty() || space.ends_with(kSeparator);
  return fmt::format("{}{}{}", space, is_separated ? "" : kSeparator, name);
}

std::string freeform_arguments(std::string_view input) {
  return object({{"input", input}}).text();
}

void refuse_hosted(const Field& tool) {
  tool.refuse(fmt::format("is a tool of the type {}, which this server does not provide",
                          printable(tool["type"].required_text())));
}

void Toolbox::add(const Field& source, const ToolDescription& tool) {
  check_parameters(tool.parameters);
  Json function = object({{"name", tool.identity.flat_name()}, {"description", tool.description}});
  const bool is_freeform = tool.identity.kind == ToolIdentity::Kind::freeform;
  const std::string_view standard = is_freeform ? kFreeformParameters : kNoParameters;
  function.add("parameters",
               Json::verbatim(tool.parameters ? tool.parameters.json() : std::string(standard)));
  if (tool.strict) {
    function.add("strict", true);
  }
  offer(source, tool.identity, object({{"type", "function"}, {"function", function}}).text());
}

void Toolbox::add_wrapped_functions(const Field& tools) {
  for (const Field& tool : tools.items()) {
    if (tool["type"].text().value_or("function") != "function") {
      tool["type"].refuse_as_not(R"("function")");
    }
    // Some clients leave out the wrapping.
    const Field function = tool["name"] && !tool["function"] ? tool : tool["function"];
    const ToolIdentity identity = {.name = function["name"].required_text()};
    const bool strict = function["strict"].flag().value_or(false);
    if (tool["function"]) {
      check_parameters(function["parameters"]);
      offer(tool, identity, tool.json());
    } else {
      add(tool, {identity, tool["description"].text().value_or(""), tool["parameters"], strict});
    }
  }
}

void Toolbox::offer(const Field& source, const ToolIdentity& identity, std::string definition) {
  const std::string name = identity.flat_name();
  if (identity.name.empty() || name.size() > kMaxNameBytes) {
    source.refuse(fmt::format("needs a name of 1 to {} bytes", kMaxNameBytes));
  }
  const size_t place = places_.emplace(name, identities_.size()).first->second;
  if (place == identities_.size()) {
    identities_.push_back(identity);
    definitions_.emplace_back();
    sources_.emplace_back();
  } else if (identities_[place] != identity) {
    source.refuse(fmt::format("has the name {}, as another kind of tool does", printable(name)));
  }
  definitions_[place] = std::move(definition);
  sources_[place] = source;
}

void Toolbox::leave_out(const Field& hosted) {
  hosted_.push_back(hosted);
}

std::string Toolbox::offered_name(const Field& name, const std::string& space) const {
  const std::string wanted = name.required_text();
  std::string flat_name = ToolIdentity{wanted, space}.flat_name();
  if (places_.contains(flat_name)) {
    return flat_name;
  }
  for (const Field& tool : hosted_) {
    if (tool["name"].text() == wanted) {
      refuse_hosted(tool);
    }
  }
  name.refuse(fmt::format("is {}, which is none of the tools", printable(flat_name)));
}

void Toolbox::check(const ToolChoice& choice, const Field& field) const {
  if (!definitions_.empty() || choice.mode == ToolChoice::Mode::none) {
    return;
  }
  // A request with no other tool is there for that one, and an answer without it would mislead.
  if (!hosted_.empty()) {
    refuse_hosted(hosted_.front());
  }
  if (choice.mode == ToolChoice::Mode::required) {
    field.refuse("requires a call, but there are no tools");
  }
}

ToolIdentity Toolbox::identify(const std::string& flat_name) const {
  const auto found = places_.find(flat_name);
  return found != places_.end() ? identities_[found->second] : ToolIdentity{.name = flat_name};
}

}  // namespace sloop::server
