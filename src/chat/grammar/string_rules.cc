#include "chat/grammar/string_rules.h"

#include <cstdint>
#include <optional>

#include "base/error.h"
#include "chat/calls/loose_json.h"
#include "chat/grammar/pattern.h"

namespace sloop {
namespace {

using jinja::Value;

std::string json_escape(Rules& rules) {
  // Half of a surrogate pair is no character, and a whole one can be written as itself.
  return rules.add(
      R"("\\" (["\\/bfnrt] | "u" ([0-9a-cefA-CEF] [0-9a-fA-F] | [dD] [0-7]) [0-9a-fA-F] [0-9a-fA-F]))");
}

// The rest of a JSON string. xgrammar compiles this very shape without trying most tokens.
std::string json_string_rest(Rules& rules) {
  return rules.add_once("the rest of a string", [&](const std::string& name) {
    rules.define(name, fmt::format(R"("\"" | [^"\\\x00-\x1f] {0} | {1} {0} (= [ \n,:}}\]]))", name,
                                   json_escape(rules)));
  });
}

std::string counted_string(Rules& rules, const StringSyntax& syntax, const std::string& counts) {
  if (syntax.forbidden.empty()) {
    const std::string character = rules.add(R"([^"\\\x00-\x1f] | )" + json_escape(rules));
    return rules.add_counted(fmt::format(R"("\"" {}{} "\"")", character, counts),
                             R"("\"" )" + json_string_rest(rules));
  }
  const std::string character =
      fmt::format("[^\\x{:02x}]", static_cast<int>(syntax.forbidden.front()));
  const auto enclosed = [&](const std::string& text) {
    return fmt::format("{} {} {}", literal(syntax.open), text, literal(syntax.close));
  };
  // With a rule for the character, xgrammar does not compile a mask for each count.
  return rules.add_counted(enclosed(rules.add(character) + counts), enclosed(character + "*"));
}

}  // namespace

std::string string_rule(Rules& rules, const Value& schema, const StringSyntax& syntax) {
  const int64_t least = count_of(schema, "minLength").value_or(0);
  const std::optional<int64_t> most = count_of(schema, "maxLength");
  if (least > most.value_or(least)) {
    fail(R"("minLength" is greater than "maxLength")");
  }
  const Value* format = keyword(schema, "format");
  const Value* own = keyword(schema, "pattern");
  const std::optional<std::string> pattern = own != nullptr ? std::string(own->string().view())
                                             : format != nullptr
                                                 ? pattern_of_format(format->string().view())
                                                 : std::nullopt;
  // No format is empty.
  const bool is_counted = least > (pattern && own == nullptr ? 1 : 0) || most;
  if (pattern && is_counted) {
    fail(R"("{}" cannot be enforced together with "{}")", most ? "maxLength" : "minLength",
         own != nullptr ? "pattern" : "format");
  }

  if (is_counted) {
    return counted_string(rules, syntax, repetition(least, most));
  }
  if (!pattern && syntax.forbidden.empty()) {
    return R"("\"" )" + json_string_rest(rules);
  }
  const std::string text = pattern ? pattern_rule(rules, *pattern, syntax.forbidden)
                                   : rules.add(text_without(syntax.forbidden));
  std::string quoted = fmt::format("{} {} {}", literal(syntax.open), text, literal(syntax.close));
  if (syntax.needs_quotes.empty() || pattern) {
    return quoted;
  }
  const std::string barred = literal(syntax.needs_quotes);
  return any_of({quoted, rules.add(fmt::format("[^{}]*", barred.substr(1, barred.size() - 2)))});
}

std::string spell_string(std::string_view text, const StringSyntax& syntax) {
  if (!syntax.forbidden.empty() && text.find(syntax.forbidden) != std::string_view::npos) {
    fail("this model's calls cannot hold the text {}", syntax.forbidden);
  }
  if (!syntax.needs_quotes.empty() &&
      text.find_first_of(syntax.needs_quotes) == std::string_view::npos) {
    return std::string(text);
  }
  return fmt::format("{}{}{}", syntax.open, syntax.forbidden.empty() ? escape_json(text) : text,
                     syntax.close);
}

}  // namespace sloop
