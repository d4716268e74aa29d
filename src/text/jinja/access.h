#pragma once

// Looking inside values. What is not there is Undefined; looking inside Undefined fails.

#include "text/jinja/value.h"

namespace sloop::jinja {

// object.name: a method if there is one, or else an item. `name` must outlive the result.
Value get_attribute(const Value& object, std::string_view name);
// object[key]: an item if there is one, or else a method.
Value get_item(const Value& object, const Value& key);
// object[start:stop:step], where none is a part left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

size_t length_of(const Value& object);
// What a loop over the object goes through.
std::vector<Value> items_of(const Value& object);
// A dictionary's (key, value) tuples.
std::vector<Value> pairs_of(const Dict& dict);

}  // namespace sloop::jinja
