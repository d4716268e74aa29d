#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <limits>

#include "base/error.h"
#include "text/tokenizer/unicode_versions.h"
#include "text/utf8.h"

namespace sloop {
namespace {

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// Word characters, \h, class intersections and a + after a counted repeat mean other things.
void refuse_other_dialect(std::string_view expression) {
  for (size_t index = 0; index + 1 < expression.size(); ++index) {
    const std::string_view pair = expression.substr(index, 2);
    const bool escape = pair[0] == '\\';
    const bool after_count = index > 0 && std::isdigit(static_cast<uint8_t>(expression[index - 1]));
    if ((escape && std::string_view("wWbBhHvV").find(pair[1]) != std::string_view::npos) ||
        pair == "&&" || (pair == "}+" && after_count)) {
      fail("{} in a split pattern is not supported", pair);
    }
    index += escape ? 1 : 0;
  }
}

// A copy of equal length that is valid UTF-8 and that PCRE2 classifies as Oniguruma would classify
// the text; empty if the text will do.
std::string subject_for(std::string_view text, bool is_literal) {
  std::string subject;
  for (size_t position = 0; position < text.size();) {
    if (is_ascii(text[position])) {
      ++position;
      continue;
    }
    const auto [code, size] = character_at(text, position);
    const int32_t stand_in = is_literal ? code : stand_in_for_matching(code);
    if (code < 0 || stand_in != code) {
      if (subject.empty()) {
        subject = text;
      }
      subject.replace(position, size, code < 0 ? std::string(size, '\x01') : to_utf8(stand_in));
    }
    position += size;
  }
  return subject;
}

}  // namespace

struct Pattern::Compiled {
  Owned<pcre2_code> code{nullptr, pcre2_code_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Pattern Pattern::regex(std::string_view expression) {
  refuse_other_dialect(expression);
  return {expression, false};
}

Pattern Pattern::literal(std::string_view text) {
  return {text, true};
}

Pattern::Pattern(std::string_view expression, bool is_literal) : is_literal_(is_literal) {
  auto compiled = std::make_shared<Compiled>();
  const uint32_t options = PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
  int error = 0;
  size_t offset = 0;
  compiled->code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()),
                                     expression.size(), options, &error, &offset, nullptr));
  if (!compiled->code) {
    fail("a split pattern is wrong at byte {}: {}", offset, describe(error));
  }
  pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE);
  // Backing out of a long run of spaces takes a step for each, which the default limit forbids.
  pcre2_set_match_limit(compiled->context.get(), std::numeric_limits<uint32_t>::max());
  compiled_ = std::move(compiled);
}

void Pattern::for_each_match(std::string_view text,
                             const std::function<void(size_t begin, size_t end)>& report) const {
  thread_local const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                   pcre2_match_data_free);
  const std::string copy = subject_for(text, is_literal_);
  const auto* subject = reinterpret_cast<PCRE2_SPTR>(copy.empty() ? text.data() : copy.data());

  for (size_t position = 0; position < text.size();) {
    // PCRE2's own check would read the rest of the text again for every match.
    const int status =
        pcre2_match(compiled_->code.get(), subject, text.size(), position,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), compiled_->context.get());
    if (status == PCRE2_ERROR_NOMATCH) {
      return;
    }
    if (status < 0) {
      fail("the tokenizer's split pattern failed at byte {}: {}", position, describe(status));
    }
    const size_t* range = pcre2_get_ovector_pointer(match.get());
    position = range[1];
    report(range[0], range[1]);
  }
}

}  // namespace sloop
