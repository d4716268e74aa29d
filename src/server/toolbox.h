#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "chat/completion.h"
#include "server/fields.h"

namespace sloop::server {

// A tool as its client knows it.
struct ToolIdentity {
  enum class Kind : uint8_t {
    function,
    freeform,  // It takes one text in place of JSON arguments.
    search,    // With it the model asks the client for more tools.
  };

  std::string name;
  std::string space;  // The namespace that it is in, if any.
  Kind kind = Kind::function;

  // A model knows only functions, with flat names.
  [[nodiscard]] std::string flat_name() const;
  bool operator==(const ToolIdentity&) const = default;
};

struct ToolDescription {
  ToolIdentity identity;
  std::string description;
  Field parameters;  // A JSON Schema. Absent: it takes none.
  bool strict = false;
};

// The arguments that stand for a freeform tool's text.
std::string freeform_arguments(std::string_view input);

// For a tool of a type that the protocol's own servers run or define, such as a web search.
[[noreturn]] void refuse_hosted(const Field& tool);

// The tools of one request. One that is given twice has its last definition.
class Toolbox {
 public:
  // `source` is the field that an error about the tool names.
  void add(const Field& source, const ToolDescription& tool);
  // A list in the form that templates take, {"type": "function", "function": {...}}, as it is.
  void add_wrapped_functions(const Field& tools);
  // Clients offer hosted tools whatever the server, so they are no fault beside others.
  void leave_out(const Field& hosted);

  // For Conversation::tools.
  [[nodiscard]] const std::vector<std::string>& definitions() const { return definitions_; }
  [[nodiscard]] const Field& source(size_t index) const { return sources_.at(index); }

  // The flat name of a tool that a field names. Refuses one that is not offered.
  [[nodiscard]] std::string offered_name(const Field& name, const std::string& space = "") const;
  // Refuses a choice that the tools cannot meet.
  void check(const ToolChoice& choice, const Field& field) const;
  // A model may call a tool that nobody declared. That is then a plain function.
  [[nodiscard]] ToolIdentity identify(const std::string& flat_name) const;

 private:
  void offer(const Field& source, const ToolIdentity& identity, std::string definition);

  std::vector<std::string> definitions_;
  std::vector<Field> sources_;
  std::vector<ToolIdentity> identities_;
  std::map<std::string, size_t> places_;  // In those three, by flat name.
  std::vector<Field> hosted_;
};

}  // namespace sloop::server
