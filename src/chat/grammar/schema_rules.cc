#include "chat/grammar/schema_rules.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "chat/calls/loose_json.h"
#include "chat/grammar/number_rules.h"
#include "chat/grammar/schema_logic.h"
#include "chat/grammar/string_rules.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"

namespace sloop {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

constexpr int kMaxDepth = 96;
// Of subschemas, counting each time that one is merged or compared with another.
constexpr size_t kMaxSubschemas = 100'000;

enum class Level : uint8_t { arguments, parameter, nested };

Level inside(Level level) {
  return level == Level::arguments ? Level::parameter : Level::nested;
}

bool is_false(const Value* schema) {
  return schema != nullptr && schema->is<bool>() && !schema->truthy();
}

// With no "type", the type that the other keywords are about.
JsonTypes meant_types(const Value& schema) {
  constexpr auto kHints = std::to_array<std::pair<std::string_view, JsonTypes>>(
      {{"properties", kObjectType}, {"required", kObjectType}, {"items", kArrayType}});
  for (const auto& [name, type] : kHints) {
    if (keyword(schema, "type") == nullptr && keyword(schema, name) != nullptr) {
      return type;
    }
  }
  return declared_types(schema);
}

struct Member {
  std::string key;
  Value schema;
  bool required = false;
};

class SchemaWriter {
 public:
  SchemaWriter(Rules& rules, const Value& root, const SchemaUse& use)
      : rules_(&rules), document_(root), use_(use) {}

  std::string write(const Value& root) {
    const jinja::StepAllowance allowance;
    try {
      std::string expression = value(root, use_.is_arguments ? Level::arguments : Level::nested);
      while (!pending_.empty()) {
        const Definition next = std::move(pending_.back());
        pending_.pop_back();
        path_ = next.path;
        rules_->define(next.name, value(*next.schema, next.level));
      }
      return expression;
    } catch (const Error& error) {
      fail("{} (at {:.200})", error.what(), path_);
    }
  }

 private:
  struct Definition {
    const Value* schema;
    Level level;
    std::string name;
    std::string path;
  };

  // After a failure, path_ is where it was.
  std::string child(const Value& schema, Level level, std::string_view step) {
    const size_t size = path_.size();
    path_.append("/").append(step);
    std::string expression = value(schema, level);
    path_.resize(size);
    return expression;
  }

  std::string value(const Value& schema, Level level) {
    if (depth_ == kMaxDepth) {
      fail("the schema is too deep: the limit is {} levels", kMaxDepth);
    }
    const jinja::DepthGuard guard(depth_, kMaxDepth);
    visit(1);
    if (!schema.is<Dict>() && !schema.is<bool>()) {
      schema.fail_as_not("a schema");
    }
    if (is_false(&schema)) {
      fail("no value fits the schema");
    }
    if (schema.is<bool>() || !constrains(schema)) {
      return any_value(level);
    }
    if (const auto name = find_unenforced(schema)) {
      cannot_enforce(*name);
    }
    if (const Value* reference = keyword(schema, "$ref")) {
      return referenced(schema, *reference, level);
    }
    if (keyword(schema, "allOf") != nullptr) {
      return all_of(schema, level);
    }
    for (const std::string_view name : {"anyOf", "oneOf"}) {
      if (keyword(schema, name) != nullptr) {
        return alternatives(schema, name, level);
      }
    }
    const bool is_listed =
        keyword(schema, "const") != nullptr || keyword(schema, "enum") != nullptr;
    return is_listed ? listed(schema, level) : rules_->add(typed(schema, level));
  }

  std::string any_value(Level level) {
    std::string& name = any_names_[level];
    if (name.empty()) {
      name = rules_->reserve_name();
      rules_->define(name, typed(Dict(), level));
    }
    return name;
  }

  std::string referenced(const Value& schema, const Value& reference, Level level) {
    const Value* target = document_.resolve(reference);
    if (target == nullptr) {
      fail("\"$ref\" is {:.100}, which is not in the schema", jinja::to_json(reference).view());
    }
    const Value rest = without_keyword(schema, "$ref");
    if (constrains(without_keyword(rest, "type")) ||
        (document_.types_of(*target) & ~declared_types(rest)) != 0) {
      return value(merge(*target, rest), level);
    }
    std::string& name = defined_[{target, level}];
    if (name.empty()) {
      refuse_circle(*target);
      name = rules_->reserve_name();
      pending_.push_back({target, level, name, std::string(reference.string().view())});
    }
    return name;
  }

  // A schema that is its own alternative has no meaning, and may leave a reply with no next token.
  void refuse_circle(const Value& start) {
    std::vector<const Value*> unread = {&start};
    std::set<const Value*> targets;
    while (!unread.empty()) {
      const Value& schema = *unread.back();
      unread.pop_back();
      visit(1);
      for (const std::string_view name : {"allOf", "anyOf", "oneOf"}) {
        for (const Value& part : keyword_items(schema, name)) {
          unread.push_back(&part);
        }
      }
      const Value* reference = keyword(schema, "$ref");
      const Value* target = reference != nullptr ? document_.resolve(*reference) : nullptr;
      if (target == &start) {
        fail("\"$ref\" goes round in a circle");
      }
      if (target != nullptr && targets.insert(target).second) {
        unread.push_back(target);
      }
    }
  }

  std::string all_of(const Value& schema, Level level) {
    Value merged = without_keyword(schema, "allOf");
    for (const Value& part : subschemas(schema, "allOf")) {
      merged = merge(merged, part);
    }
    return value(merged, level);
  }

  std::string alternatives(const Value& schema, std::string_view name, Level level) {
    const Value rest = without_keyword(schema, name);
    std::vector<Value> options;
    std::vector<std::string> expressions;
    for (const Value& part : subschemas(schema, name)) {
      const Value option = merge(rest, part);
      if (is_false(&option) || (document_.types_of(option) & possible_types(level)) == 0) {
        continue;
      }
      if (name == "oneOf" && use_.is_strict) {
        visit(options.size());
        if (!std::ranges::all_of(options, [&](const Value& other) {
              return exclude_each_other(document_, option, other);
            })) {
          fail(R"("oneOf" can be enforced only where types or constants tell its schemas apart; )"
               R"("anyOf" has no such limit)");
        }
      }
      expressions.push_back(child(option, level, fmt::format("{}/{}", name, options.size())));
      options.push_back(option);
    }
    return one_of_these(expressions, name);
  }

  std::string listed(const Value& schema, Level level) {
    const Value* constant = keyword(schema, "const");
    const std::string_view name = constant != nullptr ? "const" : "enum";
    const Value rest =
        without_keyword(without_keyword(without_keyword(schema, name), "type"), "format");
    if (constrains(rest)) {
      cannot_enforce(rest.dict().entries().front().first.string().view(),
                     " beside a list of values");
    }
    std::vector<std::string> literals;
    for (const Value& item :
         constant != nullptr ? std::span(constant, 1) : subschemas(schema, name)) {
      visit(1);
      if ((type_of_value(item) & declared_types(schema) & possible_types(level)) != 0) {
        literals.push_back(literal(spell(item, level)));
      }
    }
    return one_of_these(literals, name);
  }

  std::string typed(const Value& schema, Level level) {
    const JsonTypes types = meant_types(schema) & possible_types(level);
    std::vector<std::string> options;
    if ((types & kNullType) != 0) {
      options.emplace_back(R"("null")");
    }
    if ((types & kBooleanType) != 0) {
      options.emplace_back(R"("true" | "false")");
    }
    if ((types & kNumberType) != 0) {
      options.push_back(leniently(schema, [&](const Value& limits) {
        return number_rule(*rules_, limits, (types & kNumberType) == kIntegerType);
      }));
    }
    if ((types & kStringType) != 0) {
      options.push_back(leniently(schema, [&](const Value& limits) {
        return string_rule(*rules_, limits, strings_at(level));
      }));
    }
    if ((types & kArrayType) != 0) {
      options.push_back(array(schema));
    }
    if ((types & kObjectType) != 0) {
      options.push_back(object(schema, level));
    }
    return one_of_these(options, "type");
  }

  std::string array(const Value& schema) {
    // Older drafts have the first items as a list under "items".
    const bool is_old = keyword(schema, "items") != nullptr && keyword(schema, "items")->is<List>();
    const std::span<const Value> first = keyword_items(schema, is_old ? "items" : "prefixItems");
    const Value* others = keyword(schema, is_old ? "additionalItems" : "items");
    const int64_t least = count_of(schema, "minItems").value_or(0);
    std::optional<int64_t> most = count_of(schema, "maxItems");
    if (is_false(others) || (others == nullptr && !first.empty())) {
      const int64_t enough = std::max<int64_t>(std::ssize(first), others == nullptr ? least : 0);
      most = std::min(most.value_or(enough), enough);
    }
    if (least > most.value_or(least)) {
      fail(R"("minItems" is more than the array can hold)");
    }
    if (most == 0) {
      return R"("[]")";
    }

    const auto item = [&](int64_t index) {
      return index < std::ssize(first)
                 ? child(first[index], Level::nested, fmt::format("prefixItems/{}", index))
                 : child(others != nullptr ? *others : Value(true), Level::nested, "items");
    };
    const std::string comma = comma_of(use_.notation.object);
    const int64_t spelled = std::clamp<int64_t>(std::ssize(first), 1, most.value_or(INT32_MAX));
    const std::string opening = item(0);
    std::string rest;
    if (most != spelled) {
      const std::string next = rules_->add(comma + " " + (first.empty() ? opening : item(spelled)));
      rest = next + repetition(std::max<int64_t>(least - spelled, 0),
                               most ? std::optional(*most - spelled) : std::nullopt);
    }
    for (int64_t index = spelled - 1; index > 0; --index) {
      rest = rules_->add(
          fmt::format("({} {} {}){}", comma, item(index), rest, index < least ? "" : "?"));
    }
    return enclose("[", opening + " " + rest, "]", least == 0);
  }

  std::string object(const Value& schema, Level level) {
    const ObjectSyntax& syntax = objects_at(level);
    const std::vector<Member> members = members_of(schema);
    const int64_t least = count_of(schema, "minProperties").value_or(0);
    const std::optional<int64_t> most = count_of(schema, "maxProperties");
    const int64_t required = std::ranges::count(members, true, &Member::required);
    const bool is_map =
        members.empty() && !is_false(keyword(schema, "additionalProperties")) && most != 0;
    if (least > std::max<int64_t>(required, is_map || !members.empty() ? 1 : 0)) {
      cannot_enforce("minProperties", " beyond the required properties");
    }
    if (std::ssize(members) > most.value_or(INT32_MAX)) {
      cannot_enforce("maxProperties", " below the number of properties");
    }
    if (is_map) {
      const std::string entry = map_entry(schema, level);
      const std::string more = rules_->add(comma_of(syntax) + " " + entry) +
                               repetition(0, most ? std::optional(*most - 1) : std::nullopt);
      return enclose(syntax.open, entry + " " + more, syntax.close, least == 0);
    }
    if (const Value* names = keyword(schema, "propertyNames");
        names != nullptr && names->is<Dict>() && constrains(without_keyword(*names, "type"))) {
      cannot_enforce("propertyNames", " beside \"properties\"");
    }

    // From each member on: with a comma before the first that is written, and without.
    std::string after_another;
    std::string as_first;
    for (auto member = members.rbegin(); member != members.rend(); ++member) {
      const std::string key = syntax.before_key == "\"" ? escape_json(member->key) : member->key;
      const std::string entry = entry_of(
          syntax, literal(key), child(member->schema, inside(level), "properties/" + member->key));
      const bool is_last_chance = member->required || as_first.empty();
      as_first = fmt::format("{} {}{}", entry, after_another,
                             is_last_chance ? "" : " | " + rules_->add(as_first));
      after_another = rules_->add(fmt::format("({} {}){} {}", comma_of(syntax), entry,
                                              member->required ? "" : "?", after_another));
    }
    return enclose(syntax.open, as_first, syntax.close, required == 0 && least == 0);
  }

  [[nodiscard]] std::vector<Member> members_of(const Value& schema) const {
    std::set<std::string_view> missing;
    for (const Value& name : keyword_items(schema, "required")) {
      missing.insert(name.string().view());
    }
    std::vector<Member> members;
    if (const Value* properties = keyword(schema, "properties")) {
      for (const auto& [key, property] : properties->dict().entries()) {
        const bool required = missing.erase(key.string().view()) > 0;
        if (required || !is_false(&property)) {
          members.push_back({std::string(key.string().view()), property, required});
        }
      }
    }
    const Value* others = keyword(schema, "additionalProperties");
    for (const std::string_view name : missing) {
      members.push_back({std::string(name), others != nullptr ? *others : Value(true), true});
    }
    if (use_.notation.sorts_keys) {
      std::ranges::stable_sort(members, {}, [](const Member& member) {
        return std::string(
            jinja::change_case(jinja::String(member.key), jinja::LetterCase::lower).view());
      });
    }
    return members;
  }

  std::string map_entry(const Value& schema, Level level) {
    const ObjectSyntax& syntax = objects_at(level);
    const Value* others = keyword(schema, "additionalProperties");
    const Value* names = keyword(schema, "propertyNames");
    const std::string item =
        child(others != nullptr ? *others : Value(true), inside(level), "additionalProperties");
    if (syntax.before_key != "\"") {
      if (names != nullptr && names->is<Dict>() && constrains(without_keyword(*names, "type"))) {
        cannot_enforce("propertyNames", " in this model's calls");
      }
      return entry_of(syntax, rules_->add("[a-zA-Z0-9_.$-]+"), item);
    }
    Dict text;
    text.set("type", jinja::String("string"));
    const std::string key =
        child(names != nullptr ? merge(text, *names) : text, Level::nested, "propertyNames");
    return entry_of({.after_key = ": "}, key, item);
  }

  std::string entry_of(const ObjectSyntax& syntax, const std::string& key,
                       const std::string& item) {
    const std::string after_key =
        use_.notation.free_layout
            ? literal(syntax.after_key.substr(0, syntax.after_key.size() - 1)) + R"( " "?)"
            : literal(syntax.after_key);
    return rules_->add(fmt::format("{} {} {} {} {}", literal(syntax.before_key), key, after_key,
                                   item, literal(syntax.after_value)));
  }

  std::string comma_of(const ObjectSyntax& syntax) {
    return use_.notation.free_layout ? R"("," )" + spacing() : literal(syntax.comma);
  }

  // Bounded, since a model that may not write what it wants is apt to write spaces for ever.
  std::string spacing() {
    return use_.notation.free_layout ? rules_->add(R"(Regex("( |\\n[ \\t]{0,32})?"))") : "";
  }

  std::string enclose(std::string_view open, const std::string& contents, std::string_view close,
                      bool may_be_empty) {
    std::vector<std::string> options;
    if (!contents.empty()) {
      options.push_back(
          fmt::format("{0} {1} ({2}) {1} {3}", literal(open), spacing(), contents, literal(close)));
    }
    if (may_be_empty || contents.empty()) {
      options.push_back(literal(fmt::format("{}{}", open, close)));
    }
    return any_of(options);
  }

  [[nodiscard]] std::string spell(const Value& constant, Level level) const {
    if (constant.is<jinja::String>()) {
      return spell_string(constant.string().view(), strings_at(level));
    }
    std::vector<std::string> parts;
    const ObjectSyntax& syntax = objects_at(level);
    if (const auto* list = constant.get_if<List>()) {
      for (const Value& item : list->items) {
        parts.push_back(spell(item, Level::nested));
      }
      return fmt::format("[{}]", fmt::join(parts, syntax.comma));
    }
    if (!constant.is<Dict>()) {
      return std::string(jinja::to_json(constant).view());
    }
    for (const auto& [key, item] : constant.dict().entries()) {
      parts.push_back(fmt::format("{}{}{}{}{}", syntax.before_key, escape_json(key.string().view()),
                                  syntax.after_key, spell(item, inside(level)),
                                  syntax.after_value));
    }
    return fmt::format("{}{}{}", syntax.open, fmt::join(parts, syntax.comma), syntax.close);
  }

  template <typename Writer>
  std::string leniently(const Value& schema, const Writer& write_scalar) {
    try {
      return write_scalar(schema);
    } catch (const Error&) {
      if (use_.is_strict) {
        throw;
      }
      return write_scalar(Dict());
    }
  }

  void cannot_enforce(std::string_view name, std::string_view where = "") const {
    if (use_.is_strict) {
      fail("\"{}\" cannot be enforced{}", name, where);
    }
  }

  std::string one_of_these(const std::vector<std::string>& options, std::string_view name) {
    if (options.empty()) {
      fail("no value fits \"{}\"", name);
    }
    return rules_->add(any_of(options));
  }

  static std::span<const Value> subschemas(const Value& schema, std::string_view name) {
    if (keyword_items(schema, name).empty()) {
      fail("\"{}\" must be a list that is not empty", name);
    }
    return keyword_items(schema, name);
  }

  static bool constrains(const Value& schema) {
    return std::ranges::any_of(schema.dict().entries(), [](const Dict::Entry& entry) {
      return is_constraint(entry.first.string().view());
    });
  }

  Value merge(const Value& first, const Value& second) {
    Value merged = intersect(first, second);
    const Value* properties = keyword(merged, "properties");
    visit(1 + keyword_items(merged, "required").size() + keyword_items(merged, "allOf").size() +
          (properties != nullptr ? properties->dict().entries().size() : 0));
    return merged;
  }

  void visit(size_t count) {
    if ((visits_ += count) > kMaxSubschemas) {
      fail("the schema is too large: the limit is {} subschemas and values", kMaxSubschemas);
    }
  }

  static JsonTypes possible_types(Level level) {
    return level == Level::arguments ? kObjectType : kAnyType;
  }
  [[nodiscard]] const StringSyntax& strings_at(Level level) const {
    return level == Level::parameter ? use_.notation.parameter_string : use_.notation.string;
  }
  [[nodiscard]] const ObjectSyntax& objects_at(Level level) const {
    return level == Level::arguments ? use_.notation.arguments : use_.notation.object;
  }

  Rules* rules_;
  SchemaDocument document_;
  SchemaUse use_;
  std::map<std::pair<const Value*, Level>, std::string> defined_;
  std::map<Level, std::string> any_names_;
  std::vector<Definition> pending_;  // Written one after another, so that a chain needs no stack.
  std::string path_ = "#";
  int depth_ = 0;
  size_t visits_ = 0;
};

}  // namespace

std::string schema_rule(Rules& rules, const Value& schema, const SchemaUse& use) {
  return SchemaWriter(rules, schema, use).write(schema);
}

}  // namespace sloop
