// The entry points of the converters that xgrammar.cmake leaves out. The rest of xgrammar refers to
// them, and Sloop never reaches them.

#include <stdexcept>

#include "json_schema_converter.h"
#include "lark_converter.h"
#include "structural_tag.h"

namespace xgrammar {

Grammar JSONSchemaToGrammar(const std::string&, bool, std::optional<int>,
                            std::optional<std::pair<std::string, std::string>>, bool,
                            std::optional<int>, bool, JSONFormat, std::vector<std::string>) {
  throw std::logic_error("xgrammar was built without its JSON Schema converter");
}

Grammar LarkToGrammar(const std::string&, const std::optional<TokenizerInfo>&,
                      const std::vector<NamedGrammar>&) {
  throw std::logic_error("xgrammar was built without its Lark converter");
}

Result<Grammar, StructuralTagError> StructuralTagToGrammar(const std::string&,
                                                           const std::optional<TokenizerInfo>&) {
  throw std::logic_error("xgrammar was built without its structural tag converter");
}

}  // namespace xgrammar
