#include "cli/flags/keywords.h"

#include "base/error.h"
#include "cli/flags/arguments.h"
#include "cli/flags/model_flags.h"

namespace sloop::cli {
namespace {

std::string flag_for(std::string keyword) {
  std::ranges::replace(keyword, '_', '-');
  return "--" + keyword;
}

[[noreturn]] void refuse_keyword(const CLI::App& command, const std::string& keyword) {
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) {
    for (std::string name : option->get_lnames()) {
      std::ranges::replace(name, '-', '_');
      known.push_back(name);
    }
  }
  std::ranges::sort(known);
  fail("there is no option {}; there are {}", keyword, fmt::join(known, ", "));
}

KeywordOptions parse_keywords(CLI::App& command, const Arguments& arguments,
                              const std::string& model, const Keywords& keywords) {
  command.set_help_flag();
  std::vector<std::string> words;
  for (const auto& [keyword, value] : keywords) {
    const std::string flag = flag_for(keyword);
    const CLI::Option* option = command.get_option_no_throw(flag);
    if (option == nullptr) {
      refuse_keyword(command, keyword);
    }
    if (option->get_expected_max() > 0) {
      words.insert(words.end(), {flag, value});
    } else if (value == "on") {
      words.push_back(flag);
    } else if (value != "off") {
      fail("{} is a switch, and cannot be \"{}\"", flag, value);
    }
  }
  words.insert(words.end(), {"--", model});
  try {
    command.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    fail("{}", error.what());
  }
  return {arguments.with_vision(), arguments.service, arguments.serve.contract};
}

}  // namespace

KeywordOptions read_model_keywords(const std::string& model, const Keywords& keywords) {
  CLI::App command;
  Arguments arguments;
  add_service_flags(command, arguments);
  return parse_keywords(command, arguments, model, keywords);
}

KeywordOptions read_policy_keywords(const std::string& model, const Keywords& keywords) {
  CLI::App command;
  Arguments arguments;
  add_weight_flags(command, arguments.open);
  add_tokenizer_flag(command, arguments.open);
  add_policy_flags(command, arguments.serve.contract);
  return parse_keywords(command, arguments, model, keywords);
}

}  // namespace sloop::cli
