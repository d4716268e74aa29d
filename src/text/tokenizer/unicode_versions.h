#pragma once

// The `tokenizers` library matches patterns by Unicode 16 and normalises by Unicode 9, while PCRE2
// and utf8proc follow whichever version the system has. These tables close the gaps.

#include <cstdint>

namespace sloop {

// A character that PCRE2 with Unicode 14 or later classifies as Oniguruma classifies `code`, and
// that is as long in UTF-8. Nearly always it is `code` itself.
int32_t stand_in_for_matching(int32_t code);

// Whether NFC must leave a character alone, and neither move nor join anything across it.
bool is_opaque_to_nfc(int32_t code);

}  // namespace sloop
