#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "text/jinja/value.h"
#include "text/marked_text.h"

namespace sloop::jinja {

struct Statement;

// The template called raise_exception(): it works, and does not accept its input.
class Refusal : public Error {
 public:
  using Error::Error;
};

// A Jinja template, rendered as in the environment that transformers sets up for chat.
class Template {
 public:
  // Errors, here and in rendering, start with `name` and the line.
  Template(std::string_view source, std::string name);

  // May be called from many threads at once.
  MarkedText render(const Dict& variables) const;

 private:
  std::string name_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace sloop::jinja
