#pragma once

#include <memory>
#include <string_view>

#include "chat/calls/call_markup.h"

namespace sloop {

// A call whose parameters are untyped text between tags.
struct CallTags {
  std::string_view open_function;  // Before the name, unless it is the markup's opening.
  std::string_view after_name;     // A function's or a parameter's.
  std::string_view open_parameter;
  std::string_view close_parameter;
  std::string_view close_function;
  std::string_view close_block;    // If any.
  std::string_view padding;        // Once on each side of a value, and no part of it.
  std::string_view open_verbatim;  // Around a value, if the markup has such a thing.
  std::string_view close_verbatim;
};

// The tags and the tools must outlive the reader.
std::unique_ptr<CallReader> make_tag_reader(const CallTags& tags, const ToolSet& tools);

}  // namespace sloop
