#pragma once

// Values as text, spelled as Python spells them.

#include <optional>
#include <string>

#include "text/jinja/value.h"

namespace sloop::jinja {

// str(value), with Undefined as nothing.
String to_text(const Value& value);

// The arguments of json.dumps().
struct JsonStyle {
  bool ascii_only = false;
  std::optional<String> indent;
  String item_separator{", "};
  String key_separator{": "};
  bool sort_keys = false;
};

String to_json(const Value& value, const JsonStyle& style = {});

// pattern % values, for %s, %r, %d, %i, %.Nf and %%.
String format_with_percent(const String& pattern, const Value& values);
// pattern.format(...), for {}, {0} and {name}.
String format_with_braces(const String& pattern, const Arguments& arguments);

}  // namespace sloop::jinja
