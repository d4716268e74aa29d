#include "chat/calls/tool_set.h"

#include "base/error.h"
#include "text/jinja/json_values.h"

namespace sloop {

ToolSet::ToolSet(const std::vector<std::string>& definitions) {
  for (const std::string& definition : definitions) {
    const jinja::Value tool = jinja::value_from_json(definition, "a tool");
    const jinja::Value* nested = keyword(tool, "function");
    const jinja::Value& function = nested != nullptr && nested->is<jinja::Dict>() ? *nested : tool;
    const jinja::Value* name = keyword(function, "name");
    if (name == nullptr || !name->is<jinja::String>()) {
      fail("tool {} has no name", tools_.size() + 1);
    }
    const jinja::Value* parameters = keyword(function, "parameters");
    const jinja::Value* strict = keyword(function, "strict");
    places_.emplace(name->string().view(), tools_.size());
    tools_.push_back({.name = std::string(name->string().view()),
                      .parameters = parameters != nullptr
                                        ? *parameters
                                        : jinja::value_from_json(R"({"maxProperties": 0})", ""),
                      .strict = strict != nullptr && strict->truthy()});
  }
}

const Tool* ToolSet::find(std::string_view name) const {
  const auto place = places_.find(name);
  return place != places_.end() ? &tools_[place->second] : nullptr;
}

JsonTypes ToolSet::types_of(std::string_view tool, std::string_view parameter) const {
  const Tool* declared = find(tool);
  return declared != nullptr ? SchemaDocument(declared->parameters).types_of_property(parameter)
                             : kAnyType;
}

}  // namespace sloop
