#include "probe/probe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "base/ascii.h"
#include "base/printable.h"
#include "probe/client.h"
#include "probe/question.h"
#include "probe/recall.h"
#include "probe/speed.h"

namespace sloop::probe {
namespace {

constexpr auto kPartNames =
    std::to_array<std::string_view>({"instructions", "json", "tools", "recall", "speed"});
constexpr int kUsualContextTokens = 4096;
constexpr int kUsualReplyTokens = 128;
constexpr int kThinkingReplyTokens = 2048;

std::set<std::string> chosen_parts(const std::optional<std::string>& list) {
  if (!list) {
    return std::set<std::string>(kPartNames.begin(), kPartNames.end());
  }
  std::set<std::string> chosen;
  std::istringstream names(lower_case(*list) + ',');
  for (std::string name; std::getline(names, name, ',');) {
    if (std::ranges::count(kPartNames, trim(name)) == 0) {
      fail("--only takes {}, not {}", fmt::join(kPartNames, ", "), printable(name));
    }
    chosen.emplace(trim(name));
  }
  return chosen;
}

std::string as_said(const Answer& answer) {
  std::string said = answer.text;
  for (const Call& call : answer.calls) {
    said += fmt::format("{}{}({})", said.empty() ? "" : " ", call.name, call.arguments);
  }
  return said;
}

class Examination {
 public:
  Examination(const Options& options, const Progress& progress)
      : progress_(progress),
        parts_(chosen_parts(options.parts)),
        reply_tokens_(
            options.max_tokens.value_or(options.thinks ? kThinkingReplyTokens : kUsualReplyTokens)),
        client_(options, report_.notes) {
    report_.url = base_address(options.url);
    report_.model = client_.model();
    if (parts_.contains("recall")) {
      recall_tokens_ = recall_length(options.context_tokens);
    }
  }

  Report run() {
    try {
      score("instructions", instruction_questions);
      score("json", json_questions);
      score("tools", tool_questions);
      score("recall", [this] { return recall_questions(writer(), recall_tokens_); });
      if (parts_.contains("speed")) {
        progress_("speed", 0);
        report_.speed = measure_speed(client_, writer(), report_.notes);
      }
    } catch (const Error& error) {
      report_.stopped_by = error.what();
    }
    if (cut_replies_ > 0) {
      report_.notes.push_back(fmt::format("{} of the wrong replies reached --max-tokens {}",
                                          cut_replies_, reply_tokens_));
    }
    return report_;
  }

 private:
  // The prompt and the reply must fit in the context together.
  [[nodiscard]] int recall_length(std::optional<int> wanted) const {
    const int context = wanted.value_or(kUsualContextTokens);
    const int limit = client_.context_tokens().value_or(context);
    if (wanted > limit) {
      fail("--context {} is more than the server's {} tokens", *wanted, limit);
    }
    const int length = std::min(context, limit) - reply_tokens_;
    if (length < kLeastRecallTokens) {
      fail("a context of {} tokens leaves recall fewer than {} beside --max-tokens {}",
           std::min(context, limit), kLeastRecallTokens, reply_tokens_);
    }
    return length;
  }

  const LogWriter& writer() {
    if (!writer_) {
      writer_.emplace(client_, recall_tokens_, report_.notes);
    }
    return *writer_;
  }

  // A part that the server does not live through is left out, as its score would mislead.
  void score(const std::string& name, const std::function<std::vector<Question>()>& write) {
    if (!parts_.contains(name)) {
      return;
    }
    const std::vector<Question> questions = write();
    Part part = {.name = name};
    for (const Question& question : questions) {
      progress_(name,
                static_cast<double>(part.checks.size()) / static_cast<double>(questions.size()));
      try {
        const Answer answer = client_.ask(question.request, reply_tokens_);
        part.prompt_tokens = std::max(part.prompt_tokens, answer.prompt_tokens);
        part.checks.push_back(judge(question, answer));
      } catch (const Unreachable&) {
        throw;
      } catch (const Error& error) {
        part.checks.push_back({question.name, Outcome::error, error.what()});
      }
    }
    report_.parts.push_back(part);
  }

  Check judge(const Question& question, const Answer& answer) {
    if (question.accepts(answer)) {
      return {question.name, Outcome::passed, "", as_said(answer)};
    }
    cut_replies_ += answer.is_cut ? 1 : 0;
    return {question.name, Outcome::failed, "wanted " + question.wanted, as_said(answer)};
  }

  static constexpr int kLeastRecallTokens = 384;

  const Progress& progress_;
  std::set<std::string> parts_;
  int reply_tokens_;
  int recall_tokens_ = 0;
  int cut_replies_ = 0;
  Report report_;
  Client client_;
  std::optional<LogWriter> writer_;
};

}  // namespace

Report run(const Options& options, const Progress& progress) {
  return Examination(options, progress).run();
}

}  // namespace sloop::probe
