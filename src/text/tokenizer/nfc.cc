#include "text/tokenizer/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "text/tokenizer/unicode_versions.h"
#include "text/utf8.h"

namespace sloop {
namespace {

int combining_class(int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

void decompose(int32_t code, std::vector<int32_t>& codes) {
  std::array<int32_t, 4> parts{};  // No canonical decomposition is longer.
  const auto count =
      utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering is a bubble sort, which a long run of marks makes quadratic.
void order_marks(std::vector<int32_t>& codes) {
  const auto is_mark = [](int32_t code) { return combining_class(code) != 0; };
  for (auto first = codes.begin(); first != codes.end();) {
    first = std::find_if(first, codes.end(), is_mark);
    const auto last = std::find_if_not(first, codes.end(), is_mark);
    if (!std::ranges::is_sorted(first, last, {}, combining_class)) {
      std::ranges::stable_sort(first, last, {}, combining_class);
    }
    first = last;
  }
}

// The result lies in `codes`.
std::string_view compose(std::vector<int32_t>& codes) {
  order_marks(codes);
  const auto count = std::ssize(codes);
  codes.push_back(0);  // Room for the terminator that utf8proc writes.
  const auto size = utf8proc_reencode(
      codes.data(), count, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  return {reinterpret_cast<const char*>(codes.data()), static_cast<size_t>(size)};
}

}  // namespace

// Nothing joins the ASCII character after it, so the text falls into runs that change on their
// own: at most one ASCII character, then others.
MarkedText to_nfc(const MarkedText& text) {
  const std::string_view bytes = text.bytes();
  MarkedText result;
  size_t copied = 0;
  std::vector<int32_t> codes;

  for (size_t position = 0; position < bytes.size();) {
    if (is_ascii(bytes[position]) &&
        (position + 1 == bytes.size() || is_ascii(bytes[position + 1]))) {
      ++position;
      continue;
    }

    const size_t begin = position;
    codes.clear();
    do {
      const Character character = character_at(bytes, position);
      if (!character.valid() || is_opaque_to_nfc(character.code)) {
        position += codes.empty() ? character.size : 0;
        break;
      }
      decompose(character.code, codes);
      position += character.size;
    } while (position < bytes.size() && !is_ascii(bytes[position]));
    if (codes.empty()) {
      continue;
    }

    const std::string_view composed = compose(codes);
    if (composed != bytes.substr(begin, position - begin)) {
      // An ASCII character that came through unchanged may end a control token.
      const size_t kept = is_ascii(composed[0]) && composed[0] == bytes[begin] ? 1 : 0;
      result.append(text, copied, begin + kept);
      result.append(composed.substr(kept),
                    text.has_data(begin + kept, position) ? Origin::data : Origin::markup);
      copied = position;
    }
  }
  result.append(text, copied, text.size());
  return result;
}

}  // namespace sloop
