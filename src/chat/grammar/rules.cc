#include "chat/grammar/rules.h"

#include <fmt/format.h>

#include "base/error.h"

namespace sloop {
namespace {

constexpr size_t kMaxRules = 20'000;
constexpr size_t kMaxBytes = 512 << 10;
constexpr size_t kMaxWideStates = 1024;

}  // namespace

std::string Rules::add(const std::string& body) {
  return add_once(body, [&](const std::string& name) { define(name, body); });
}

std::string Rules::add_counted(const std::string& body, const std::string& uncounted_body) {
  has_counted_ = true;
  return add_once(body, [&](const std::string& name) { define(name, body, uncounted_body); });
}

std::string Rules::add_once(const std::string& key,
                            const std::function<void(const std::string&)>& write) {
  if (const auto known = names_.find(key); known != names_.end()) {
    return known->second;
  }
  std::string name = reserve_name();
  write(name);
  names_.emplace(key, name);
  return name;
}

std::string Rules::reserve_name() {
  if (++name_count_ > kMaxRules) {
    fail("the schema is too large: its grammar has more than {} rules", kMaxRules);
  }
  return fmt::format("rule{}_", name_count_);
}

void Rules::define(std::string_view name, std::string_view body, std::string_view uncounted_body) {
  const std::string line = fmt::format("{} ::= {}\n", name, body);
  if (text_.size() + line.size() > kMaxBytes) {
    fail("the schema is too large: its grammar has more than {} bytes", kMaxBytes);
  }
  text_ += line;
  uncounted_text_ += fmt::format("{} ::= {}\n", name, uncounted_body);
}

void Rules::count_wide_states(size_t states) {
  wide_states_ += states;
  if (wide_states_ > kMaxWideStates) {
    fail(R"(the schema is too large: it has too many different "pattern"s, or too long ones)");
  }
}

std::string literal(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') {
      quoted += {'\\', byte};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      quoted += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      quoted += byte;
    }
  }
  return quoted + '"';
}

std::string any_of(const std::vector<std::string>& alternatives) {
  return fmt::format("({})", fmt::join(alternatives, " | "));
}

std::string repetition(int64_t least, std::optional<int64_t> most) {
  return fmt::format("{{{},{}}}", least, most ? std::to_string(*most) : "");
}

std::string text_without(std::string_view mark) {
  return fmt::format("TagDispatch(loop_after_dispatch=false, excludes=({},))", literal(mark));
}

}  // namespace sloop
