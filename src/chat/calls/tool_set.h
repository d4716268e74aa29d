#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "chat/grammar/schema.h"

namespace sloop {

struct Tool {
  std::string name;
  jinja::Value parameters;  // A JSON Schema.
  bool strict = false;
};

// The tools of one request, in its order.
class ToolSet {
 public:
  // Takes Conversation::tools.
  explicit ToolSet(const std::vector<std::string>& definitions);

  [[nodiscard]] const std::vector<Tool>& all() const { return tools_; }
  [[nodiscard]] const Tool* find(std::string_view name) const;
  // Any type, where the tool or the parameter is not declared.
  [[nodiscard]] JsonTypes types_of(std::string_view tool, std::string_view parameter) const;

 private:
  std::vector<Tool> tools_;
  std::map<std::string, size_t, std::less<>> places_;
};

}  // namespace sloop
