#pragma once

// How values are spelled: as JSON, or in the markup of a tool call.

#include <string_view>

namespace sloop {

// open MEMBER (comma MEMBER)... close, where a MEMBER is before_key KEY after_key VALUE
// after_value.
struct ObjectSyntax {
  std::string_view open;
  std::string_view close;
  std::string_view comma;
  std::string_view before_key;
  std::string_view after_key;
  std::string_view after_value;
};

struct StringSyntax {
  std::string_view open;
  std::string_view close;
  std::string_view forbidden;     // What the text cannot hold. Empty: it has JSON's escapes.
  std::string_view needs_quotes;  // If given, a text without these characters may go bare.
};

struct Notation {
  ObjectSyntax arguments;         // The outermost object of a call.
  StringSyntax parameter_string;  // A string that is a member of it.
  ObjectSyntax object;            // Any other. Arrays have its comma.
  StringSyntax string;
  bool sorts_keys = false;
  bool free_layout = false;  // The spaces may be left out, and lines broken and indented.
};

inline constexpr ObjectSyntax kJsonObject = {
    .open = "{", .close = "}", .comma = ", ", .before_key = "\"", .after_key = "\": "};
inline constexpr StringSyntax kJsonString = {.open = "\"", .close = "\""};
// As templates print it, so that a call is the same tokens when it comes back as history.
inline constexpr Notation kJsonNotation = {.arguments = kJsonObject,
                                           .parameter_string = kJsonString,
                                           .object = kJsonObject,
                                           .string = kJsonString};

}  // namespace sloop
