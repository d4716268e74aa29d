#include "server/speech/replies.h"

#include <fmt/core.h>

#include <cmath>

#include "base/ascii.h"

namespace sloop::server::speech {
namespace {

Json to_the_millisecond(double seconds) {
  return Json::verbatim(fmt::format("{:.3f}", seconds));
}

}  // namespace

Json brief_transcript(const Transcript& transcript) {
  return object({{"text", transcript.text()},
                 {"usage", object({{"type", "tokens"},
                                   {"input_tokens", transcript.prompt_tokens},
                                   {"output_tokens", transcript.generated_tokens},
                                   {"total_tokens",
                                    transcript.prompt_tokens + transcript.generated_tokens}})}});
}

Json verbose_transcript(const Transcript& transcript, bool translated) {
  Json segments = list();
  for (int index = 0; const Phrase& phrase : transcript.phrases) {
    Json tokens = list();
    for (const int32_t token : phrase.tokens) {
      tokens.push(token);
    }
    segments.push(object({{"id", index++},
                          {"start", to_the_millisecond(phrase.start)},
                          {"end", to_the_millisecond(phrase.end)},
                          {"text", phrase.text},
                          {"tokens", tokens}}));
  }
  const auto whole_seconds = static_cast<int64_t>(std::ceil(transcript.seconds));
  return object(
      {{"task", translated ? "translate" : "transcribe"},
       {"language", transcript.language != nullptr ? lower_case(transcript.language->name) : ""},
       {"duration", to_the_millisecond(transcript.seconds)},
       {"text", transcript.text()},
       {"segments", segments},
       {"usage", object({{"type", "duration"}, {"seconds", whole_seconds}})}});
}

Response transcript_response(const Transcript& transcript, TranscriptFormat format,
                             bool translated) {
  constexpr const char* kPlainText = "text/plain; charset=utf-8";
  switch (format) {
    case TranscriptFormat::text:
      return {.content_type = kPlainText, .body = transcript.text() + "\n"};
    case TranscriptFormat::srt:
      return {.content_type = kPlainText, .body = transcript.subrip()};
    case TranscriptFormat::vtt:
      return {.content_type = "text/vtt; charset=utf-8", .body = transcript.web_vtt()};
    case TranscriptFormat::verbose_json:
      return {.body = verbose_transcript(transcript, translated).text()};
    case TranscriptFormat::json:
      break;
  }
  return {.body = brief_transcript(transcript).text()};
}

}  // namespace sloop::server::speech
