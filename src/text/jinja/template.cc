#include "text/jinja/template.h"

#include <algorithm>

#include "text/jinja/evaluator.h"
#include "text/jinja/lexer.h"
#include "text/jinja/limits.h"
#include "text/jinja/parser.h"

namespace sloop::jinja {

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > kMaxSourceBytes) {
    fail("{} is larger than the limit of {} bytes", name_, kMaxSourceBytes);
  }
  int line = 1;
  try {
    TokenStream tokens(lex(source, line), line);
    body_ = std::make_shared<const Body>(parse_template(tokens));
  } catch (const Error& error) {
    fail("{}, line {}: {}", name_, line, error.what());
  }
}

MarkedText Template::render(const Dict& variables) const {
  const StepAllowance allowance;
  int line = 1;
  try {
    return evaluate_template(*body_, variables, line);
  } catch (const Refusal& refusal) {
    std::string reason = refusal.what();
    std::ranges::replace(reason, '\n', ' ');
    throw Refusal(fmt::format("{} refuses the conversation: {:.500}", name_, reason));
  } catch (const Error& error) {
    fail("{}, line {}: {}", name_, line, error.what());
  }
}

}  // namespace sloop::jinja
