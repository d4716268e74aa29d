#include "probe/report.h"

#include <algorithm>

#include "base/error.h"
#include "base/printable.h"
#include "probe/answer.h"

namespace sloop::probe {
namespace {

// It changes with any question or rule, since scores then cannot be compared with older ones.
constexpr int kReportVersion = 1;

auto count_of(const Part& part, Outcome outcome) {
  return std::ranges::count(part.checks, outcome, &Check::outcome);
}

const char* name_of(Outcome outcome) {
  if (outcome == Outcome::passed) {
    return "passed";
  }
  return outcome == Outcome::failed ? "failed" : "error";
}

template <typename Number>
Json or_null(const std::optional<Number>& number) {
  return number ? Json(*number) : Json();
}

std::string figure_row(std::string_view name, const std::optional<double>& value, int decimals,
                       std::string_view unit) {
  return value ? fmt::format("{:<14}{:.{}f} {}\n", name, *value, decimals, unit)
               : fmt::format("{:<14}not measured\n", name);
}

std::string score_row(const Part& part) {
  std::string row =
      fmt::format("{:<14}{} of {}", part.name, count_of(part, Outcome::passed), part.checks.size());
  if (part.name == "recall" && part.prompt_tokens) {
    row += fmt::format(", in {} tokens", *part.prompt_tokens);
  }
  if (const auto errors = count_of(part, Outcome::error); errors > 0) {
    row += fmt::format(" ({} not answered)", errors);
  }
  return row + '\n';
}

std::string complaint_row(const Part& part, const Check& check) {
  constexpr size_t kShownBytes = 60;
  std::string row = fmt::format("{}/{}: {}", part.name, check.name, check.reason);
  if (check.outcome == Outcome::failed) {
    row += fmt::format("; got {}{}", printable(check.reply.substr(0, kShownBytes)),
                       check.reply.size() > kShownBytes ? "..." : "");
  }
  return row + '\n';
}

}  // namespace

std::string as_table(const Report& report) {
  std::string table = fmt::format("{} at {}\n\n", printable(report.model), report.url);
  std::string remarks;
  for (const Part& part : report.parts) {
    table += score_row(part);
    for (const Check& check : part.checks) {
      remarks += check.outcome == Outcome::passed ? "" : complaint_row(part, check);
    }
  }
  if (const std::optional<Speed>& speed = report.speed) {
    const std::string prompt =
        speed->prompt_tokens ? fmt::format("s, after {:.0f} tokens", *speed->prompt_tokens) : "s";
    table += figure_row("first token", speed->first_token_seconds, 3, prompt);
    table += figure_row("prefill", speed->prefill_rate, 0, "tok/s");
    table += figure_row("decode", speed->decode_rate, 1, "tok/s");
  }
  for (const std::string& note : report.notes) {
    remarks += fmt::format("note: {}\n", note);
  }
  return remarks.empty() ? table : table + '\n' + remarks;
}

std::string as_json(const Report& report) {
  Json parts = Json::object();
  for (const Part& part : report.parts) {
    Json checks = Json::array();
    for (const Check& check : part.checks) {
      checks.push_back({{"name", check.name},
                        {"outcome", name_of(check.outcome)},
                        {"reason", check.reason},
                        {"reply", check.reply}});
    }
    parts[part.name] = {{"passed", count_of(part, Outcome::passed)},
                        {"errors", count_of(part, Outcome::error)},
                        {"total", part.checks.size()},
                        {"prompt_tokens", or_null(part.prompt_tokens)},
                        {"checks", checks}};
  }
  Json speed;
  if (report.speed) {
    speed = {{"prompt_tokens", or_null(report.speed->prompt_tokens)},
             {"first_token_seconds", or_null(report.speed->first_token_seconds)},
             {"prefill_tokens_per_second", or_null(report.speed->prefill_rate)},
             {"decode_tokens_per_second", or_null(report.speed->decode_rate)}};
  }
  const Json whole = {{"version", kReportVersion},
                      {"url", report.url},
                      {"model", report.model},
                      {"parts", parts},
                      {"speed", speed},
                      {"notes", report.notes},
                      {"stopped_by", report.stopped_by.empty() ? Json() : Json(report.stopped_by)}};
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace sloop::probe
