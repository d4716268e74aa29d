#include <fmt/format.h>

#include <csignal>
#include <new>

#include "cli/console/console.h"
#include "cli/console/interrupt.h"
#include "cli/flags/arguments.h"

namespace sloop::cli {
namespace {

constexpr int kFailureStatus = 1;
constexpr int kUsageStatus = 2;
constexpr int kOutputClosedStatus = 128 + SIGPIPE;

// Shows a flag with its value's name, and leaves its rules to the error that enforces them.
class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(34); }

  std::string make_option_opts(const CLI::Option* option) const override {
    const bool required = option->get_required() && option->nonpositional();
    return " " + option->get_type_name() + (required ? " (required)" : "");
  }
};

bool takes_value(const CLI::App& app, std::string_view command, const std::string& flag) {
  const auto is_given = [&](const CLI::App* each) { return each->get_name() == command; };
  return std::ranges::any_of(app.get_subcommands(is_given), [&](const CLI::App* given) {
    const CLI::Option* option = given->get_option_no_throw(flag);
    return option != nullptr && option->get_items_expected_max() > 0;
  });
}

// CLI11 takes the words last to first, and would give "--prompt=" the next word as its value.
std::vector<std::string> words_to_parse(const CLI::App& app, int count, char** words) {
  const std::string_view command = count > 1 ? words[1] : "";
  const bool takes_texts =
      command == "embed" || command == "rerank" || command == "decide" || command == "transcribe";
  std::vector<std::string> parsed;
  bool flags_ended = false;
  bool value_is_due = false;
  for (int index = 1; index < count; ++index) {
    const std::string word = words[index];
    const bool is_value = flags_ended || value_is_due;
    const std::string flag = word.substr(0, word.size() - 1);
    if (!is_value && word.starts_with("--") && word.ends_with('=') &&
        takes_value(app, command, flag)) {
      parsed.insert(parsed.end(), {flag, ""});
    } else {
      parsed.push_back(takes_texts && word.starts_with('[') ? word + kGuard : word);
    }
    flags_ended = flags_ended || (word == "--" && !is_value);
    value_is_due = !is_value && word.starts_with("--") && takes_value(app, command, word);
  }
  return {parsed.rbegin(), parsed.rend()};
}

int parse_and_run(int count, char** words) {
  CLI::App app("Sloop runs language models on one GPU, or on the CPU.", "sloop");
  app.formatter(std::make_shared<HelpFormatter>());
  app.set_version_flag("--version", "sloop " SLOOP_VERSION, "Print the version and exit");
  app.require_subcommand(0, 1);
  Arguments arguments;
  add_chat_commands(app, arguments);
  add_task_commands(app, arguments);
  add_utility_commands(app, arguments);
  if (count > 2 && words[1] == std::string_view("--complete")) {
    for (const std::string& word :
         complete(app, std::vector<std::string>(words + 2, words + count))) {
      write_result(word + "\n");
    }
    return 0;
  }
  try {
    app.parse(words_to_parse(app, count, words));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto commands = app.get_subcommands();
    write_notice(fmt::format("sloop: {} (see sloop {}--help)", error.what(),
                             commands.empty() ? "" : commands[0]->get_name() + " "));
    return kUsageStatus;
  }
  if (app.get_subcommands().empty()) {
    write_aside(app.help());
    return kUsageStatus;
  }
  return arguments.exit_status;
}

}  // namespace
}  // namespace sloop::cli

int main(int count, char** words) {
  namespace cli = sloop::cli;
  cli::handle_signals();
  try {
    return cli::parse_and_run(count, words);
  } catch (const cli::OutputClosed&) {
    return cli::kOutputClosedStatus;
  } catch (const std::bad_alloc&) {
    cli::write_notice("sloop: out of host memory");
  } catch (const std::exception& error) {
    cli::write_notice(fmt::format("sloop: {}", error.what()));
  }
  return cli::kFailureStatus;
}
