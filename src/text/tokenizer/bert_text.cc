#include "text/tokenizer/bert_text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "text/tokenizer/unicode_versions.h"
#include "text/utf8.h"

namespace sloop {
namespace {

bool is_dropped(int32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') {
    return false;
  }
  const utf8proc_category_t category = utf8proc_category(code);
  return code == kReplacementCharacter || category == UTF8PROC_CATEGORY_CC ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO;
}

bool is_ideograph(int32_t code) {
  // The `tokenizers` library starts Extension E at 2B920, not 2B820.
  constexpr auto kBlocks = std::to_array<std::pair<int32_t, int32_t>>({{0x3400, 0x4DBF},
                                                                       {0x4E00, 0x9FFF},
                                                                       {0xF900, 0xFAFF},
                                                                       {0x20000, 0x2A6DF},
                                                                       {0x2A700, 0x2B81F},
                                                                       {0x2B920, 0x2CEAF},
                                                                       {0x2F800, 0x2FA1F}});
  return std::ranges::any_of(
      kBlocks, [code](const auto& block) { return code >= block.first && code <= block.second; });
}

void append_cased(const BertNormalizer& steps, int32_t code, std::string& text) {
  constexpr int32_t kDottedCapitalI = 0x130;  // The one letter whose lower case is two characters.
  if (steps.lowers && code == kDottedCapitalI) {
    text += "i\u0307";
  } else {
    text += to_utf8(steps.lowers ? utf8proc_tolower(code) : code);
  }
}

void append_letter(const BertNormalizer& steps, int32_t code, std::string& text) {
  if (!steps.strips_accents || is_opaque_to_nfc(code)) {
    append_cased(steps, code, text);
    return;
  }
  std::array<int32_t, 4> parts{};  // No canonical decomposition is longer.
  const auto count =
      utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
  for (const int32_t part : std::span(parts).first(count)) {
    if (utf8proc_category(part) != UTF8PROC_CATEGORY_MN) {
      append_cased(steps, part, text);
    }
  }
}

}  // namespace

std::string BertNormalizer::apply(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  for (size_t position = 0; position < text.size();) {
    if (const char byte = text[position]; byte >= ' ' && byte <= '~') {
      result += lowers && byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
      ++position;
      continue;
    }
    const Character character = character_at(text, position);
    position += character.size;
    const int32_t code = character.valid() ? character.code : kReplacementCharacter;
    if (cleans && is_dropped(code)) {
      continue;
    }
    const std::string_view margin = separates_ideographs && is_ideograph(code) ? " " : "";
    result += margin;
    append_letter(*this, cleans && is_white_space(code) ? ' ' : code, result);
    result += margin;
  }
  return result;
}

bool is_bert_punctuation(int32_t code) {
  if (code < 0x80) {
    const bool is_letter = (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
    return code > ' ' && code <= '~' && !is_letter && (code < '0' || code > '9');
  }
  // The seven kinds of punctuation follow each other in the enumeration.
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

}  // namespace sloop
