#include "text/marked_text.h"

#include <algorithm>

namespace sloop {

bool MarkedText::has_data(size_t begin, size_t end) const {
  const auto range = first_range_past(begin);
  return range != data_.end() && range->begin < end;
}

void MarkedText::append(std::string_view text, Origin origin) {
  if (origin == Origin::data) {
    mark(size(), size() + text.size());
  }
  bytes_ += text;
}

void MarkedText::append(const MarkedText& other, size_t begin, size_t end) {
  for (auto range = other.first_range_past(begin); range != other.data_.end() && range->begin < end;
       ++range) {
    mark(size() + std::max(range->begin, begin) - begin,
         size() + std::min(range->end, end) - begin);
  }
  bytes_.append(other.bytes_, begin, end - begin);
}

MarkedText MarkedText::slice(size_t begin, size_t end) const {
  MarkedText result;
  result.append(*this, begin, end);
  return result;
}

std::vector<MarkedText::Range>::const_iterator MarkedText::first_range_past(size_t position) const {
  return std::ranges::upper_bound(data_, position, {}, &Range::end);
}

void MarkedText::mark(size_t begin, size_t end) {
  if (!data_.empty() && data_.back().end == begin) {
    data_.back().end = end;
  } else if (begin < end) {
    data_.push_back({begin, end});
  }
}

MarkedText replace_all(const MarkedText& text, std::string_view old, const MarkedText& fresh) {
  MarkedText result;
  size_t begin = 0;
  for (size_t found = 0; (found = text.bytes().find(old, begin)) != std::string::npos;) {
    result.append(text, begin, found);
    result.append(fresh);
    begin = found + old.size();
  }
  result.append(text, begin, text.size());
  return result;
}

}  // namespace sloop
