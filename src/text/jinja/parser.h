#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace sloop::jinja {

Body parse_template(TokenStream& tokens);

}  // namespace sloop::jinja
