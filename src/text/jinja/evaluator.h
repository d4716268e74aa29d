#pragma once

#include "text/jinja/syntax.h"
#include "text/marked_text.h"

namespace sloop::jinja {

// On failure `line` is the line at fault.
MarkedText evaluate_template(const Body& body, const Dict& variables, int& line);

}  // namespace sloop::jinja
