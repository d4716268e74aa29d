#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"

namespace sloop::jinja {
namespace {

// Nearly every dictionary is this small, and is quicker to search than to index.
constexpr size_t kUnindexedEntries = 12;

}  // namespace

template <typename Type>
void Value::share(Type contents, int inner_depth) {
  check_depth(inner_depth + 1, kMaxValueDepth);
  data_ = Shared<Type>{std::make_shared<const Type>(std::move(contents)), inner_depth + 1};
}

Value::Value() = default;
Value::Value(Undefined undefined) : data_(undefined) {}
Value::Value(None none) : data_(none) {}
Value::Value(double number) : data_(number) {}
Value::Value(String text) : data_(std::move(text)) {}
Value::Value(Namespace space) : data_(space) {}

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value::Value(HugeInteger number) {
  share(std::move(number), 0);
}

Value::Value(List list) {
  spend_on_items(list.items.size());
  int inner_depth = 0;
  for (const Value& item : list.items) {
    inner_depth = std::max(inner_depth, item.depth());
  }
  share(std::move(list), inner_depth);
}

Value::Value(Dict dict) {
  int inner_depth = 0;
  for (const auto& [key, value] : dict.entries()) {
    inner_depth = std::max({inner_depth, key.depth(), value.depth()});
  }
  share(std::move(dict), inner_depth);
}

Value::Value(Function function) {
  const int inner_depth = function.self.depth();
  share(std::move(function), inner_depth);
}

Value::Value(Loop loop) {
  const int inner_depth = loop.list.depth();
  share(std::move(loop), inner_depth);
}

int Value::depth() const {
  return std::visit(
      [](const auto& alternative) {
        if constexpr (requires { alternative.depth; }) {
          return alternative.depth;
        } else {
          return 0;
        }
      },
      data_);
}

bool Value::truthy() const {
  if (is_number()) {
    return number() != 0;
  }
  if (const auto* text = get_if<String>()) {
    return text->size() > 0;
  }
  if (const auto* list = get_if<List>()) {
    return !list->items.empty() || list->kind == List::Kind::generator;
  }
  return is<Dict>() ? !dict().entries().empty() : !is_nothing();
}

std::string_view Value::type_name() const {
  static constexpr std::array<std::string_view, std::variant_size_v<decltype(data_)>> kNames = {
      "an undefined value", "none",           "a boolean", "an integer", "a float",    "a string",
      "a namespace",        "a huge integer", "a list",    "a mapping",  "a function", "a loop"};
  return kNames[data_.index()];
}

int64_t Value::integer() const {
  if (!is_integer()) {
    fail_as_not("an integer");
  }
  return is<bool>() ? static_cast<int64_t>(*get_if<bool>()) : *get_if<int64_t>();
}

double Value::number() const {
  if (const auto* huge = get_if<HugeInteger>()) {
    return std::strtod(huge->digits.c_str(), nullptr);
  }
  if (!is_number()) {
    fail_as_not("a number");
  }
  return is<double>() ? *get_if<double>() : static_cast<double>(integer());
}

const String& Value::string() const {
  if (!is<String>()) {
    fail_as_not("a string");
  }
  return *get_if<String>();
}

const Dict& Value::dict() const {
  if (!is<Dict>()) {
    fail_as_not("a mapping");
  }
  return *get_if<Dict>();
}

void Value::fail_as_not(std::string_view wanted) const {
  if (const auto* undefined = get_if<Undefined>();
      undefined != nullptr && !undefined->name.empty()) {
    fail("'{}' is undefined", undefined->name);
  }
  fail("expected {}, found {}", wanted, type_name());
}

std::optional<size_t> Dict::position_of(std::string_view key) const {
  for (size_t position = 0; position < std::min(entries_.size(), kUnindexedEntries); ++position) {
    const auto* name = entries_[position].first.get_if<String>();
    if (name != nullptr && name->view() == key) {
      return position;
    }
  }
  if (index_.empty()) {
    return std::nullopt;
  }
  const auto found = index_.find(std::string(key));
  return found != index_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<size_t> Dict::position_of(const Value& key) const {
  if (const auto* name = key.get_if<String>()) {
    spend_on_bytes(name->size());
    return position_of(name->view());
  }
  for (size_t position = 0; position < entries_.size(); ++position) {
    if (equal(entries_[position].first, key)) {
      return position;
    }
  }
  return std::nullopt;
}

const Value* Dict::find(std::string_view key) const {
  const std::optional<size_t> position = position_of(key);
  return position ? &entries_[*position].second : nullptr;
}

const Value* Dict::find(const Value& key) const {
  const std::optional<size_t> position = position_of(key);
  return position ? &entries_[*position].second : nullptr;
}

void Dict::set(std::string_view key, Value value) {
  const std::optional<size_t> position = position_of(key);
  set(position ? entries_[*position].first : String(key), std::move(value));
}

void Dict::set(Value key, Value value) {
  if (const std::optional<size_t> position = position_of(key)) {
    entries_[*position].second = std::move(value);
    return;
  }
  spend_on_items(2);
  if (key.is<String>() && entries_.size() >= kUnindexedEntries) {
    index_.emplace(key.string().view(), entries_.size());
  }
  entries_.emplace_back(std::move(key), std::move(value));
}

const Value* Arguments::find(size_t position, std::string_view name) const {
  if (position < positional.size()) {
    return &positional[position];
  }
  const auto found = std::ranges::find(named, name, &std::pair<std::string_view, Value>::first);
  return found != named.end() ? &found->second : nullptr;
}

const Value& Arguments::required(size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  if (value == nullptr) {
    fail("the argument '{}' is missing", name);
  }
  return *value;
}

Value Arguments::get(size_t position, std::string_view name, const Value& absent) const {
  const Value* value = find(position, name);
  return value != nullptr ? *value : absent;
}

}  // namespace sloop::jinja
