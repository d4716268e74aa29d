#include "tasks/speech/transcript.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/ascii.h"
#include "text/utf8.h"

namespace sloop {
namespace {

// Chinese and Japanese, with their punctuation.
bool is_written_unspaced(Character character) {
  return (character.code >= 0x2E80 && character.code <= 0x9FFF) ||
         (character.code >= 0xFF00 && character.code <= 0xFFEF);
}

std::string clock_time(double seconds, char decimal_mark) {
  const int64_t milliseconds = std::llround(seconds * 1000);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", milliseconds / 3'600'000,
                     milliseconds / 60'000 % 60, milliseconds / 1000 % 60, decimal_mark,
                     milliseconds % 1000);
}

// A blank line would end the cue, and an arrow begin another.
std::string subtitle_cue(const Phrase& phrase, char decimal_mark) {
  std::string text = phrase.text;
  std::ranges::replace_if(text, [](char byte) { return byte == '\n' || byte == '\r'; }, ' ');
  for (size_t arrow = text.find("-->"); arrow != std::string::npos; arrow = text.find("-->")) {
    text.erase(arrow, 1);
  }
  return fmt::format("{} --> {}\n{}\n\n", clock_time(phrase.start, decimal_mark),
                     clock_time(phrase.end, decimal_mark), text);
}

}  // namespace

void Transcript::add(Phrase phrase) {
  phrase.text = std::string(trim(phrase.text));
  if (!phrase.text.empty()) {
    phrases.push_back(std::move(phrase));
  }
}

void Transcript::append(Transcript later, double start) {
  if (language == nullptr && !later.phrases.empty()) {
    language = later.language;
  }
  for (Phrase& phrase : later.phrases) {
    phrase.start += start;
    phrase.end += start;
    phrases.push_back(std::move(phrase));
  }
  seconds = start + later.seconds;
  prompt_tokens += later.prompt_tokens;
  generated_tokens += later.generated_tokens;
}

std::string Transcript::text(size_t first_phrase) const {
  std::string joined;
  for (size_t index = first_phrase; index < phrases.size(); ++index) {
    const std::string& text = phrases[index].text;
    if (index > 0) {
      const std::string& before = phrases[index - 1].text;
      const bool touches = is_written_unspaced(character_before(before, before.size())) &&
                           is_written_unspaced(character_at(text, 0));
      joined += touches ? "" : " ";
    }
    joined += text;
  }
  return joined;
}

std::string Transcript::subrip() const {
  std::string file;
  for (int number = 1; const Phrase& phrase : phrases) {
    file += fmt::format("{}\n{}", number++, subtitle_cue(phrase, ','));
  }
  return file;
}

std::string Transcript::web_vtt() const {
  std::string file = "WEBVTT\n\n";
  for (const Phrase& phrase : phrases) {
    file += subtitle_cue(phrase, '.');
  }
  return file;
}

}  // namespace sloop
