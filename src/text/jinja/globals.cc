// The functions that jinja2 and transformers give every template.

#include <array>
#include <ctime>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"
#include "text/jinja/template.h"

namespace sloop::jinja {
namespace {

Value range(const Value& /*self*/, const Arguments& arguments) {
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = arguments.required(has_start ? 1 : 0, "stop").integer();
  const int64_t step = arguments.get(2, "step", 1).integer();
  if (step == 0) {
    fail("a range cannot have a step of zero");
  }
  List numbers;
  for (int64_t number = has_start ? arguments.positional[0].integer() : 0;
       step > 0 ? number < stop : number > stop;) {
    if (numbers.items.size() == kMaxRangeLength) {
      fail("a range is longer than the limit of {}", kMaxRangeLength);
    }
    numbers.items.emplace_back(number);
    if (__builtin_add_overflow(number, step, &number)) {
      break;
    }
  }
  return numbers;
}

Value raise_exception(const Value& /*self*/, const Arguments& arguments) {
  throw Refusal(std::string(to_text(arguments.required(0, "message")).view()));
}

Value strftime_now(const Value& /*self*/, const Arguments& arguments) {
  const String& format = arguments.required(0, "format").string();
  std::array<char, 1024> text{};
  spend_on_characters(format.size() + text.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  const size_t size =
      std::strftime(text.data(), text.size(), std::string(format.view()).c_str(), &local);
  return String({text.data(), size}, format.origin());
}

}  // namespace

Dict make_dict(const Arguments& arguments) {
  Dict dict;
  for (const Value& source : arguments.positional) {
    for (const Value& pair : source.is<Dict>() ? pairs_of(source.dict()) : items_of(source)) {
      dict.set(get_item(pair, 0), get_item(pair, 1));
    }
  }
  for (const auto& [name, value] : arguments.named) {
    dict.set(name, value);
  }
  return dict;
}

Builtin find_global_function(std::string_view name) {
  static const BuiltinTable functions = {
      {"dict", [](const Value&, const Arguments& given) -> Value { return make_dict(given); }},
      {"raise_exception", raise_exception},
      {"range", range},
      {"strftime_now", strftime_now},
  };
  return find_in(functions, name);
}

}  // namespace sloop::jinja
