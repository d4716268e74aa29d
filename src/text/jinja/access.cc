#include "text/jinja/access.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"

namespace sloop::jinja {
namespace {

Value loop_field(const Loop& loop, std::string_view name) {
  const std::vector<Value>& items = loop.list.get_if<List>()->items;
  const size_t remaining = items.size() - loop.index;
  if (name == "index0" || name == "index") {
    return loop.index + (name == "index" ? 1 : 0);
  }
  if (name == "revindex0" || name == "revindex") {
    return remaining - (name == "revindex0" ? 1 : 0);
  }
  if (name == "first" || name == "last") {
    return name == "first" ? loop.index == 0 : remaining == 1;
  }
  if (name == "length") {
    return items.size();
  }
  if (name == "previtem" && loop.index > 0) {
    return items[loop.index - 1];
  }
  if (name == "nextitem" && remaining > 1) {
    return items[loop.index + 1];
  }
  return {};
}

// An attribute in Python's sense, as opposed to an item.
Value own_attribute(const Value& object, std::string_view name) {
  if (object.is<Undefined>()) {
    object.fail_as_not("a value to look into");
  }
  if (const Builtin method = find_method(object, name)) {
    return Function{method, object};
  }
  if (const auto* space = object.get_if<Namespace>()) {
    const Value* field = space->fields->find(name);
    return field != nullptr ? *field : Value();
  }
  return object.is<Loop>() ? loop_field(*object.get_if<Loop>(), name) : Value();
}

std::optional<size_t> resolve_index(int64_t index, size_t size) {
  const size_t position = index < 0 ? size + index : index;
  return position < size ? std::optional(position) : std::nullopt;
}

struct Stride {
  int64_t first;
  int64_t count;
  int64_t step;
};

Stride resolve_slice(int64_t size, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) {
    fail("a slice cannot have a step of zero");
  }
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto resolve = [&](const Value& bound, int64_t absent) {
    return bound.is<None>()
               ? absent
               : std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = resolve(start, stride > 0 ? lowest : highest);
  const int64_t distance = resolve(stop, stride > 0 ? highest : lowest) - first;
  return {first, std::max<int64_t>(0, (distance + stride + (stride > 0 ? -1 : 1)) / stride),
          stride};
}

}  // namespace

Value get_attribute(const Value& object, std::string_view name) {
  if (Value attribute = own_attribute(object, name); !attribute.is<Undefined>()) {
    return attribute;
  }
  const Value* item = object.is<Dict>() ? object.dict().find(name) : nullptr;
  return item != nullptr ? *item : Undefined{name};
}

Value get_item(const Value& object, const Value& key) {
  if (const Value* item = object.is<Dict>() ? object.dict().find(key) : nullptr) {
    return *item;
  }
  if (const auto* list = object.get_if<List>(); list != nullptr && key.is_integer()) {
    const std::optional<size_t> index = resolve_index(key.integer(), list->items.size());
    return index ? list->items[*index] : Value();
  }
  if (const auto* text = object.get_if<String>(); text != nullptr && key.is_integer()) {
    const std::vector<size_t> offsets = character_offsets(text->view());
    const std::optional<size_t> index = resolve_index(key.integer(), offsets.size() - 1);
    return index ? text->slice(offsets[*index], offsets[*index + 1]) : Value();
  }
  return own_attribute(object, key.is<String>() ? key.string().view() : "");
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (const auto* list = object.get_if<List>()) {
    const Stride stride = resolve_slice(std::ssize(list->items), start, stop, step);
    List result = {.kind = list->kind};
    for (int64_t index = 0; index < stride.count; ++index) {
      result.items.push_back(list->items[stride.first + index * stride.step]);
    }
    return result;
  }

  const String& text = object.string();
  const std::vector<size_t> offsets = character_offsets(text.view());
  const Stride stride = resolve_slice(std::ssize(offsets) - 1, start, stop, step);
  if (stride.step == 1) {
    return text.slice(offsets[stride.first], offsets[stride.first + stride.count]);
  }
  MarkedText result;
  for (int64_t index = 0; index < stride.count; ++index) {
    const int64_t character = stride.first + index * stride.step;
    text.append_to(result, offsets[character], offsets[character + 1]);
  }
  return String(std::move(result));
}

size_t length_of(const Value& object) {
  if (object.is<String>()) {
    return count_characters(object.string().view());
  }
  if (object.is<Dict>()) {
    return object.dict().entries().size();
  }
  return object.is<List>() ? object.get_if<List>()->items.size() : items_of(object).size();
}

std::vector<Value> items_of(const Value& object) {
  std::vector<Value> items;
  if (const auto* list = object.get_if<List>()) {
    items = list->items;
  } else if (const auto* dict = object.get_if<Dict>()) {
    for (const Dict::Entry& entry : dict->entries()) {
      items.push_back(entry.first);
    }
  } else if (const auto* text = object.get_if<String>()) {
    const std::vector<size_t> offsets = character_offsets(text->view());
    for (size_t index = 1; index < offsets.size(); ++index) {
      items.emplace_back(text->slice(offsets[index - 1], offsets[index]));
    }
  } else if (!object.is<Undefined>()) {
    object.fail_as_not("a string, list or mapping");
  }
  spend(items.size());
  return items;
}

std::vector<Value> pairs_of(const Dict& dict) {
  std::vector<Value> pairs;
  for (const auto& [key, value] : dict.entries()) {
    pairs.emplace_back(List{{key, value}, List::Kind::tuple});
  }
  return pairs;
}

}  // namespace sloop::jinja
