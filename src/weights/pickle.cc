#include "weights/pickle.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/printable.h"

namespace sloop {
namespace {

// Those of protocols 2 to 5 that a dictionary of tensors needs.
enum class PickleCode : unsigned char {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  integer_4 = 'J',
  integer_1 = 'K',
  integer_2 = 'M',
  none = 'N',
  persistent = 'Q',
  reduce = 'R',
  text_4 = 'X',
  build = 'b',
  global = 'c',
  recall_1 = 'h',
  recall_4 = 'j',
  remember_1 = 'q',
  remember_4 = 'r',
  set_item = 's',
  tuple = 't',
  set_items = 'u',
  empty_dictionary = '}',
  protocol = 0x80,
  tuple_1 = 0x85,
  tuple_2 = 0x86,
  tuple_3 = 0x87,
  is_true = 0x88,
  is_false = 0x89,
  text_1 = 0x8c,
  stack_global = 0x93,
  remember_next = 0x94,
  frame = 0x95,
};

}  // namespace

Pickle::Pickle(std::string_view bytes, std::span<const std::string_view> allowed,
               std::string origin)
    : rest_(bytes), allowed_(allowed), origin_(std::move(origin)) {
  for (unsigned char code = take(1)[0]; PickleCode{code} != PickleCode::stop; code = take(1)[0]) {
    step(code);
  }
  if (stack_.size() != 1) {
    refuse_damage();
  }
}

void Pickle::step(unsigned char code) {
  using enum PickleCode;
  switch (const PickleCode kind{code}) {
    case protocol:
    case frame:
      take(kind == protocol ? 1 : 8);
      return;
    case mark:
      return marks_.push_back(stack_.size());
    case none:
      return push({});
    case is_true:
    case is_false:
      return push({.kind = Kind::integer, .integer = kind == is_true ? 1 : 0});
    case integer_1:
    case integer_2:
      return push({.kind = Kind::integer,
                   .integer = static_cast<uint16_t>(take_number(kind == integer_1 ? 1 : 2))});
    case integer_4:
      return push({.kind = Kind::integer, .integer = static_cast<int32_t>(take_number(4))});
    case text_1:
    case text_4:
      return push({.kind = Kind::text, .text = take(take_number(kind == text_1 ? 1 : 4))});
    case empty_tuple:
      return push({.kind = Kind::tuple});
    case tuple_1:
    case tuple_2:
    case tuple_3:
      return push({.kind = Kind::tuple, .items = pop(1 + code - static_cast<int>(tuple_1))});
    case tuple:
      return push({.kind = Kind::tuple, .items = pop(pop_mark())});
    case empty_dictionary:
      return push({.kind = Kind::dictionary});
    case set_item:
    case set_items:
      return add_items(kind == set_item ? 2 : pop_mark());
    case remember_1:
    case remember_4:
      memo_[take_number(kind == remember_1 ? 1 : 4)] = &top();
      return;
    case remember_next:
      memo_.emplace(memo_.size(), &top());
      return;
    case recall_1:
    case recall_4: {
      const auto found = memo_.find(take_number(kind == recall_1 ? 1 : 4));
      if (found == memo_.end()) {
        refuse_damage();
      }
      return stack_.push_back(found->second);
    }
    case global: {
      const std::string_view module = take_line();
      return push_global(module, take_line());
    }
    case stack_global: {
      const std::vector<const Value*> names = pop(2);
      return push_global(names[0]->text, names[1]->text);
    }
    case reduce:
      return push_call();
    case persistent:
      return push({.kind = Kind::persistent, .items = pop(1)});
    case build:  // An object's attributes, such as a state dictionary's version numbers.
      pop(1);
      return;
    default:
      fail("{} holds more than a dictionary of tensors: its pickle has the opcode {:#04x}", origin_,
           code);
  }
}

void Pickle::push_global(std::string_view module, std::string_view name) {
  const std::string whole = fmt::format("{}.{}", module.substr(0, 100), name.substr(0, 100));
  const auto found = std::ranges::find(allowed_, whole);
  if (found == allowed_.end()) {
    fail("{} holds more than a dictionary of float tensors: it asks for {}, which is never run",
         origin_, printable(whole));
  }
  push({.kind = Kind::global, .text = *found});
}

void Pickle::push_call() {
  const std::vector<const Value*> parts = pop(2);
  if (parts[0]->kind != Kind::global || parts[1]->kind != Kind::tuple) {
    refuse_damage();
  }
  if (parts[0]->text == "collections.OrderedDict" && parts[1]->items.empty()) {
    push({.kind = Kind::dictionary});
  } else {
    push({.kind = Kind::call, .text = parts[0]->text, .items = {parts[1]}});
  }
}

void Pickle::add_items(size_t count) {
  const std::vector<const Value*> items = pop(count);
  if (top().kind != Kind::dictionary || count % 2 != 0) {
    refuse_damage();
  }
  top().items.insert(top().items.end(), items.begin(), items.end());
}

std::string_view Pickle::take(uint64_t size) {
  if (size > rest_.size()) {
    refuse_damage();
  }
  return std::exchange(rest_, rest_.substr(size)).substr(0, size);
}

std::string_view Pickle::take_line() {
  const std::string_view line = take(rest_.find('\n'));
  take(1);
  return line;
}

uint64_t Pickle::take_number(int size) {
  uint64_t value = 0;
  std::memcpy(&value, take(size).data(), size);
  return value;
}

Pickle::Value& Pickle::top() const {
  if (stack_.empty()) {
    refuse_damage();
  }
  return *stack_.back();
}

std::vector<const Pickle::Value*> Pickle::pop(size_t count) {
  if (count > stack_.size()) {
    refuse_damage();
  }
  std::vector<const Value*> values(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return values;
}

// Returns how many values lie above it.
size_t Pickle::pop_mark() {
  if (marks_.empty() || marks_.back() > stack_.size()) {
    refuse_damage();
  }
  const size_t count = stack_.size() - marks_.back();
  marks_.pop_back();
  return count;
}

void Pickle::refuse_damage() const {
  fail("{} has a damaged pickle", origin_);
}

}  // namespace sloop
