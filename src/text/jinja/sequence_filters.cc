// The filters of lists and mappings.

#include <algorithm>
#include <charconv>
#include <numeric>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace sloop::jinja {
namespace {

Value generator(std::vector<Value> items) {
  return List{std::move(items), List::Kind::generator};
}

// Follows a path such as "function.name" or "calls.0"; none leads to the item itself.
Value follow(Value item, const Value& path) {
  if (!path.is<String>()) {
    return path.is<None>() ? item : get_item(item, path);
  }
  for (const String& part : split(path.string(), ".", -1, Side::left)) {
    const char* end = part.view().data() + part.size();
    int64_t index = 0;
    const bool is_index = std::from_chars(part.view().data(), end, index).ptr == end;
    item = get_item(item, is_index ? Value(index) : Value(part));
  }
  return item;
}

std::vector<Value> follow_each(const Value& self, const Value& path) {
  std::vector<Value> items = items_of(self);
  for (Value& item : items) {
    item = follow(item, path);
  }
  return items;
}

// What the items are compared by: an attribute, in lower case unless case matters.
std::vector<Value> keys_of(const Value& self, const Value& case_sensitive, const Value& path) {
  std::vector<Value> keys = follow_each(self, path);
  for (Value& key : keys) {
    if (key.is<String>() && !case_sensitive.truthy()) {
      key = change_case(key.string(), LetterCase::lower);
    }
  }
  return keys;
}

Arguments without_first(const Arguments& arguments, size_t count) {
  Arguments rest = arguments;
  rest.positional.erase(rest.positional.begin(),
                        rest.positional.begin() + std::min(count, rest.positional.size()));
  return rest;
}

Value sorted(const Value& self, const Value& case_sensitive, const Value& path, bool descending) {
  const std::vector<Value> items = items_of(self);
  const std::vector<Value> keys = keys_of(self, case_sensitive, path);
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t left, size_t right) {
    const std::partial_ordering relation = compare(keys[left], keys[right]);
    return descending ? relation > 0 : relation < 0;
  });
  List result;
  for (const size_t index : order) {
    result.items.push_back(items[index]);
  }
  return result;
}

Value sort(const Value& self, const Arguments& arguments) {
  return sorted(self, arguments.get(1, "case_sensitive"), arguments.get(2, "attribute"),
                arguments.get(0, "reverse").truthy());
}

Value sort_dict(const Value& self, const Arguments& arguments) {
  const bool by_value = equal(arguments.get(1, "by"), String("value"));
  return sorted(List{pairs_of(self.dict())}, arguments.get(0, "case_sensitive"), by_value ? 1 : 0,
                arguments.get(2, "reverse").truthy());
}

template <bool kLargest>
Value extreme(const Value& self, const Arguments& arguments) {
  return get_item(
      sorted(self, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute"), kLargest), 0);
}

Value unique(const Value& self, const Arguments& arguments) {
  const std::vector<Value> items = items_of(self);
  const std::vector<Value> keys =
      keys_of(self, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute"));
  Dict seen;
  std::vector<Value> result;
  for (size_t index = 0; index < items.size(); ++index) {
    if (seen.find(keys[index]) == nullptr) {
      seen.set(keys[index], true);
      result.push_back(items[index]);
    }
  }
  return generator(std::move(result));
}

Value map(const Value& self, const Arguments& arguments) {
  std::vector<Value> items = self.truthy() ? items_of(self) : std::vector<Value>();
  const Arguments rest = without_first(arguments, 1);
  for (Value& item : items) {
    if (!arguments.positional.empty()) {
      item = apply_filter(arguments.positional[0].string().view(), item, rest);
      continue;
    }
    item = follow(item, arguments.required(0, "attribute"));
    if (item.is<Undefined>() && !arguments.get(0, "default").is<None>()) {
      item = arguments.get(0, "default");
    }
  }
  return generator(std::move(items));
}

// select, reject, selectattr and rejectattr.
template <bool kKeepPassing, bool kByAttribute>
Value select(const Value& self, const Arguments& arguments) {
  const Value path = kByAttribute ? arguments.required(0, "attribute") : None();
  const Value* test = arguments.find(kByAttribute ? 1 : 0, "");
  const Arguments rest = without_first(arguments, kByAttribute ? 2 : 1);
  std::vector<Value> items = self.truthy() ? items_of(self) : std::vector<Value>();
  std::erase_if(items, [&](const Value& item) {
    const Value subject = follow(item, path);
    return kKeepPassing !=
           (test != nullptr ? apply_test(test->string().view(), subject, rest) : subject.truthy());
  });
  return generator(std::move(items));
}

Value join_items(const Value& self, const Arguments& arguments) {
  return join(follow_each(self, arguments.get(1, "attribute")),
              to_text(arguments.get(0, "d", String())));
}

Value sum(const Value& self, const Arguments& arguments) {
  const std::vector<Value> items = follow_each(self, arguments.get(0, "attribute"));
  return std::accumulate(items.begin(), items.end(), arguments.get(1, "start", 0), add);
}

Value to_list(const Value& self, const Arguments& /*arguments*/) {
  return List{items_of(self)};
}

template <int kIndex>
Value item_at(const Value& self, const Arguments& arguments) {
  return get_item(self.is<List>() || self.is<String>() ? self : to_list(self, arguments), kIndex);
}

Value reverse(const Value& self, const Arguments& /*arguments*/) {
  return get_slice(self.is<String>() ? self : generator(items_of(self)), None(), None(), -1);
}

Value length(const Value& self, const Arguments& /*arguments*/) {
  return length_of(self);
}

Value pairs(const Value& self, const Arguments& /*arguments*/) {
  return generator(self.is<Undefined>() ? std::vector<Value>() : pairs_of(self.dict()));
}

}  // namespace

String join(const std::vector<Value>& items, const String& separator) {
  MarkedText result;
  for (const Value& item : items) {
    if (&item != items.data()) {
      separator.append_to(result);
    }
    to_text(item).append_to(result);
  }
  return String(std::move(result));
}

Builtin find_sequence_filter(std::string_view name) {
  static const BuiltinTable filters = {
      {"count", length},
      {"dictsort", sort_dict},
      {"first", item_at<0>},
      {"items", pairs},
      {"join", join_items},
      {"last", item_at<-1>},
      {"length", length},
      {"list", to_list},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse", reverse},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return find_in(filters, name);
}

}  // namespace sloop::jinja
