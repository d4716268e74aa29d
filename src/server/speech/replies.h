#pragma once

// A transcript as the bodies of OpenAI's audio routes.

#include <array>
#include <cstdint>
#include <string_view>

#include "server/exchange.h"
#include "server/json.h"
#include "tasks/speech/transcript.h"

namespace sloop::server::speech {

enum class TranscriptFormat : uint8_t { json, text, verbose_json, srt, vtt };
inline constexpr auto kTranscriptFormatNames =
    std::to_array<std::string_view>({"json", "text", "verbose_json", "srt", "vtt"});

constexpr bool has_times(TranscriptFormat format) {
  return format != TranscriptFormat::json && format != TranscriptFormat::text;
}

Json brief_transcript(const Transcript& transcript);
Json verbose_transcript(const Transcript& transcript, bool translated);
Response transcript_response(const Transcript& transcript, TranscriptFormat format,
                             bool translated);

}  // namespace sloop::server::speech
