#include "tasks/speech/languages.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/ascii.h"
#include "base/error.h"
#include "base/printable.h"

namespace sloop {
namespace {

constexpr auto kLanguages = std::to_array<Language>({
    {"af", "Afrikaans"},      {"am", "Amharic"},     {"ar", "Arabic"},
    {"as", "Assamese"},       {"az", "Azerbaijani"}, {"ba", "Bashkir"},
    {"be", "Belarusian"},     {"bg", "Bulgarian"},   {"bn", "Bengali"},
    {"bo", "Tibetan"},        {"br", "Breton"},      {"bs", "Bosnian"},
    {"ca", "Catalan"},        {"cs", "Czech"},       {"cy", "Welsh"},
    {"da", "Danish"},         {"de", "German"},      {"el", "Greek"},
    {"en", "English"},        {"es", "Spanish"},     {"et", "Estonian"},
    {"eu", "Basque"},         {"fa", "Persian"},     {"fi", "Finnish"},
    {"fo", "Faroese"},        {"fr", "French"},      {"gl", "Galician"},
    {"gu", "Gujarati"},       {"ha", "Hausa"},       {"haw", "Hawaiian"},
    {"he", "Hebrew"},         {"hi", "Hindi"},       {"hr", "Croatian"},
    {"ht", "Haitian Creole"}, {"hu", "Hungarian"},   {"hy", "Armenian"},
    {"id", "Indonesian"},     {"is", "Icelandic"},   {"it", "Italian"},
    {"ja", "Japanese"},       {"jw", "Javanese"},    {"ka", "Georgian"},
    {"kk", "Kazakh"},         {"km", "Khmer"},       {"kn", "Kannada"},
    {"ko", "Korean"},         {"la", "Latin"},       {"lb", "Luxembourgish"},
    {"ln", "Lingala"},        {"lo", "Lao"},         {"lt", "Lithuanian"},
    {"lv", "Latvian"},        {"mg", "Malagasy"},    {"mi", "Maori"},
    {"mk", "Macedonian"},     {"ml", "Malayalam"},   {"mn", "Mongolian"},
    {"mr", "Marathi"},        {"ms", "Malay"},       {"mt", "Maltese"},
    {"my", "Myanmar"},        {"ne", "Nepali"},      {"nl", "Dutch"},
    {"nn", "Nynorsk"},        {"no", "Norwegian"},   {"oc", "Occitan"},
    {"pa", "Punjabi"},        {"pl", "Polish"},      {"ps", "Pashto"},
    {"pt", "Portuguese"},     {"ro", "Romanian"},    {"ru", "Russian"},
    {"sa", "Sanskrit"},       {"sd", "Sindhi"},      {"si", "Sinhala"},
    {"sk", "Slovak"},         {"sl", "Slovenian"},   {"sn", "Shona"},
    {"so", "Somali"},         {"sq", "Albanian"},    {"sr", "Serbian"},
    {"su", "Sundanese"},      {"sv", "Swedish"},     {"sw", "Swahili"},
    {"ta", "Tamil"},          {"te", "Telugu"},      {"tg", "Tajik"},
    {"th", "Thai"},           {"tk", "Turkmen"},     {"tl", "Filipino"},
    {"tr", "Turkish"},        {"tt", "Tatar"},       {"uk", "Ukrainian"},
    {"ur", "Urdu"},           {"uz", "Uzbek"},       {"vi", "Vietnamese"},
    {"yi", "Yiddish"},        {"yo", "Yoruba"},      {"yue", "Cantonese"},
    {"zh", "Chinese"},
});

// Other spellings that clients send, each with the code above.
constexpr auto kOtherSpellings = std::to_array<Language>({
    {"he", "iw"},
    {"jw", "jv"},
    {"my", "burmese"},
    {"no", "nb"},
    {"tl", "fil"},
    {"tl", "tagalog"},
    {"zh", "mandarin"},
});

}  // namespace

const Language* find_language(std::string_view text) {
  std::string wanted = lower_case(text.substr(0, text.find_first_of("-_")));
  if (const auto other = std::ranges::find(kOtherSpellings, wanted, &Language::name);
      other != kOtherSpellings.end()) {
    wanted = other->code;
  }
  const auto found = std::ranges::find_if(kLanguages, [&](const Language& language) {
    return language.code == wanted || lower_case(language.name) == wanted;
  });
  return found == kLanguages.end() ? nullptr : &*found;
}

const Language* choose_language(std::string_view text) {
  const Language* language = find_language(text);
  if (language == nullptr && !text.empty() && lower_case(text) != "auto") {
    fail("{} is no known language; give a code such as en, or a name such as English",
         printable(text));
  }
  return language;
}

}  // namespace sloop
