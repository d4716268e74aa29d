#include "text/plain_words.h"

#include <utf8proc.h>

#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace sloop {
namespace {

bool has_category(int32_t code, char major) {
  return code >= 0 && utf8proc_category_string(code)[0] == major;
}

}  // namespace

std::string plain_words(std::string_view text) {
  constexpr int32_t kCapitalSigma = 0x3A3;
  constexpr int32_t kFinalSigma = 0x3C2;
  std::string words;
  bool after_letter = false;
  for (size_t position = 0; position < text.size();) {
    const auto [code, size] = character_at(text, position);
    position += size;
    const bool is_letter = has_category(code, 'L');
    if (code == kCapitalSigma && after_letter &&
        (position == text.size() || !has_category(character_at(text, position).code, 'L'))) {
      words += to_utf8(kFinalSigma);
    } else if (is_letter || has_category(code, 'N') || jinja::is_space(code) || code == '_') {
      words += to_utf8(utf8proc_tolower(code));
    }
    after_letter = is_letter;
  }
  return words;
}

}  // namespace sloop
