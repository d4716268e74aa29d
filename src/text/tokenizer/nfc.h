#pragma once

#include "text/marked_text.h"

namespace sloop {

// Unicode's composed form. Bytes that are not UTF-8 pass through.
MarkedText to_nfc(const MarkedText& text);

}  // namespace sloop
